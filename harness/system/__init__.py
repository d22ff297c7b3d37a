"""The machine: git, atomic writes, caches, devices and Python's imports."""
