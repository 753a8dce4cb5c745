"""What runs inside every Python process of a stage.

The project must not be able to tell. So a process gets no thread and no open descriptor, the modules that we import
are kept out of `sys.modules`, and coverage.py starts only when code that it might measure is about to run. An audit
hook follows what the process does; the few functions that raise no audit event are wrapped.

`meter.py` loads with coverage.py, and `warm.py`, `preloaded.py`, `import_effects.py`, `import_graph.py` and
`fork_safety.py` only for `preload`. The rest may load at the start of any Python, so they import nothing that is slow
to load: not `typing` or `contextlib`.
"""
