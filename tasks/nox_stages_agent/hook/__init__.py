"""Goes on PYTHONPATH where nothing may be installed, so it holds nothing but the hook."""
