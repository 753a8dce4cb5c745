"""Fits the mean of a data set, a share of it on each rank."""
