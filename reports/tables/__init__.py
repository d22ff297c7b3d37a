"""Tables that hold numbers, and the files that they are written to."""
