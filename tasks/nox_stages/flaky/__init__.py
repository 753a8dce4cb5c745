"""Known failures, stored durations, and the measuring of failure rates."""
