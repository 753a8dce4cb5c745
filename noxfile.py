import os
import sys

import nox

import nox_stages

nox_stages.register()

# Each session's package in benchmarks/, and its help.
LONG_RUNS = {
    "benchmark": ("speed", "Time the product against its peers. Names after `--` choose cases."),
    "benchmark-affected": ("affected", "Judge --stage-affected on public projects. See `-- --help`."),
    "soak": ("soak", "Run the example under random faults. Takes `-- --runs N --seed N --lanes N`."),
    "parity": ("parity", "Compare a stage with plain pytest on public suites. Names after `--` choose suites."),
    "libraries": ("libraries", "Run slices of real ML and MPI libraries as stages, and under plain pytest."),
    "differential": ("differential", "Compare stages with plain pytest on random suites. Takes `-- --cases N`."),
    "spoilers": ("spoilers", "Have `flaky` find spoilers that were planted in random suites. Takes `-- --cases N`."),
}


def add_long_run(name, package, description):
    def run(session):
        paths = os.pathsep.join(["benchmarks", "tests/support"])
        session.run(sys.executable, "-m", package, *session.posargs, env={"PYTHONPATH": paths})

    run.__doc__ = description
    nox.session(name=name, venv_backend="none", default=False)(run)


for name, (package, description) in LONG_RUNS.items():
    add_long_run(name, package, description)
