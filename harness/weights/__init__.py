"""Checkpoints: ours, other projects' and random ones, and whether they fit a suite."""
