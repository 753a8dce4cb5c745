"""Checks the runs, merges their coverage, and says what they show."""
