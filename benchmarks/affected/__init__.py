"""How safe `--stage-affected` and `--stage-quick` are, and what they save, beside testmon. See docs/measurements.md."""
