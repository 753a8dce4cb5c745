"""GitHub Actions.

`provider` is the entry point. `workflow` builds .github/workflows/stages.yml from `steps` and the stages' `jobs`, which
`matrix` folds into as few entries as it can. They select themselves with the `if` conditions from `expressions`. An
`if` cannot see the changed files, so jobs with `ci.paths` also wait for a first job that runs `ci-jobs`.
`pins` has the actions' commits.
In a running job, `context` reads the event, and `log` prints workflow commands.
"""
