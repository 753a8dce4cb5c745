"""Starts, watches and ends a stage's processes. Needs only the standard library."""
