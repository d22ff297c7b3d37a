"""What is kept of a run: its folder, its journal and its mirror in MLflow."""
