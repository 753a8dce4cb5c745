"""`nox -s benchmark`. docs/measurements.md holds its results."""
