"""What a suite says, how its file is read, and how the names in it are found."""
