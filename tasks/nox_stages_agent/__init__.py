"""Runs inside the tested environment, on the standard library, pytest and coverage alone."""
