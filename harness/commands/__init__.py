"""The commands that measure nothing: `doctor`, the dry run, `sample` and `check`."""
