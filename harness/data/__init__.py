"""Users' files, and text as token ids."""
