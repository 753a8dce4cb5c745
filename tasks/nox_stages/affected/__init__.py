"""`--stage-affected`, which reuses results on evidence, and `--stage-quick`, which guesses.

Each process logs what it uses (the agent's `runtime/usage.py`), and uses.py adds that up for each test and for each
*process*: one pytest with its ranks, workers and children. evidence.py stores it, with the digests of the files.

changes.py compares the files with that, and edits.py tells which functions of a Python file have changed. select.py
turns the changes into a `Selection`, and learn.py makes the next evidence from the last and from a run. Both are pure.
recording.py connects them to a run.
"""
