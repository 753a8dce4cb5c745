"""`flaky`: measures how often tests fail, and finds the tests that spoil one that passes alone.

`repeat.py` is the session. `search.py` decides what to try, and `spoilers.py` runs that and words the result.
"""
