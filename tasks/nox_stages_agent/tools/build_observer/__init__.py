"""This folder is on PYTHONPATH while the installer runs."""
