"""Runs a stage.

planning.py makes the plan for this machine. A `Runner` (runner.py) prepares it: the preflight checks, the place, the
environment, and resources such as GPUs. stage.py then takes it through the five steps, with the digests of inputs.py.
An `Execution` (execution.py) sends a job (job.py) to a supervisor, and turns its events into results (recorder.py).
run_folder.py stores them. A `Standby` keeps the place and the pool of `preload` between the runs of `watch` or `flaky`.
"""
