"""Finding settings by probing: the best within a budget, and the cheapest that reach a score."""
