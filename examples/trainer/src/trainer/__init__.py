"""Data-parallel linear regression over MPI."""
