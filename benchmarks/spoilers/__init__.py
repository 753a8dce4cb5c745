"""Plants tests that spoil others in seeded random suites, and counts those that `nox -s flaky` finds."""
