"""`[tool.nox-stages]`: its keys, and how they are read and checked."""
