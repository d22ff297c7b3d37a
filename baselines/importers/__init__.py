"""Other projects' checkpoints, read onto our networks."""
