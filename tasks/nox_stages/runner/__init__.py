"""Runs a stage.

planning.py makes the plan for this machine. A `Runner` (runner.py) prepares it once: the preflight checks, the place,
the environment, and resources such as GPUs. Each `Runner.run` is a `StageExecution` (execution.py), which sends a job
(job.py) to a supervisor, and turns its events into a run record (recorder.py). stage.py wraps one such run in a run
folder, for a stage's session, `watch` and `replay`; `flaky` calls `Runner.run` many times. A `Standby` keeps the place
and the pool of `preload` from one run of `watch` to the next.
"""
