"""Turns the coverage data of a run's processes into one file that can be reported from any checkout.

scope.py decides what a run measures, and sources.py takes a snapshot of the source as the run starts. Afterwards
collect.py accounts for every process and merges the data (union.py) under names that are relative to the checkout
(names.py). The record keeps a digest of each measured file, with its secrets masked (masks.py), and where coverage.py
looked for source (additions.py). From those a report can tell that a file has changed or was added since.
It also keeps what coverage.py's plugins would contribute to a report (plugins.py).
"""
