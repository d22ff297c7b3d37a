"""Sudoku: the task, its files, a generator and a solver."""
