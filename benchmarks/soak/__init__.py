"""`nox -s soak`: the example under random faults. docs/measurements.md holds its results."""
