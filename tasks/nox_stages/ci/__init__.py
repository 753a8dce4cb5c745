"""The generated GitHub workflow, and the gate at its end."""
