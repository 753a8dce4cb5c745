"""The libraries, their settings, and the same slices as their maintainers would run them by hand.

Before adding a file or raising a version, read its tests: none may use the network.
"""

import json
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ByHand:
    session: str
    args: list[str]  # pytest's
    ranks: int = 0
    cwd: str = "."
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Library:
    name: str
    version: str | None  # of the sdist; None for a checkout, whose tests no sdist has
    settings: str
    runs: list[ByHand]
    files: dict[str, str] = field(default_factory=dict)


def heat(version, tests):
    environment = """
        channels: [conda-forge]
        dependencies: [python=3.12, pytorch-cpu=2.9, "torchvision=*=cpu*", mpi4py, mpich, scipy]
    """
    settings = f"""
        [tool.nox-stages]
        install.conda = "environment.yml"
        install.extras = []

        [tool.nox-stages.stages.unit]
        tests = {json.dumps(tests)}
        launcher = "mpirun"
        world-size = [1, 2, 3]
        env.HEAT_TEST_USE_DEVICE = {{ default = "cpu" }}
    """
    runs = [ByHand(f"unit(world_size={n})", tests, n, env={"HEAT_TEST_USE_DEVICE": "cpu"}) for n in (1, 2, 3)]
    return Library("heat", version, settings, runs, {"environment.yml": environment})


TORCHMETRICS_SDIST = """
    [tool.nox-stages]
    install.requirements = ["requirements/_doctest.txt"]
    install.packages = ["torch==2.13.0"]

    [tool.nox-stages.stages.unit]
    cwd = "src"
    matrix.domain = ["regression", "retrieval"]
    tests = ["src/torchmetrics/{matrix.domain}"]
    pytest-args = ["--doctest-plus"]
"""
TORCHMETRICS_CHECKOUT = """
    [tool.nox-stages]
    install.requirements = ["requirements/_tests.txt"]
    install.packages = ["torch==2.13.0"]
    cwd = "tests"
    pytest-args = ["--cov=torchmetrics", "--reruns=3"]

    [tool.nox-stages.stages.unit]
    tests = ["tests/unittests/bases/test_aggregation.py", "tests/unittests/regression/test_pearson.py"]
    marker = "not DDP"

    [tool.nox-stages.stages.distributed]
    tests = ["tests/unittests/regression/test_pearson.py"]
    marker = "DDP"
    env.USE_PYTEST_POOL = "1"
"""
MPI4PY_TESTS = [f"test/test_{name}.py" for name in "cco_obj comm group p2p_obj pickle status".split()]
MPI4PY = f"""
    [tool.nox-stages]
    install.packages = ["mpich", "setuptools", "build", "cython"]
    install.build-isolation = false
    install.env = {{ CFLAGS = "-O0" }}
    launcher = "mpirun"

    [tool.nox-stages.stages.unit]
    tests = {json.dumps(MPI4PY_TESTS)}
    world-size = [1, 3]

    [tool.nox-stages.stages.demos]
    commands.version = {{ command = ["python", "-m", "mpi4py", "--version"], world-size = 1 }}
    commands.ring = {{ command = ["python", "-m", "mpi4py", "-m", "mpi4py.bench", "ringtest"], world-size = 5 }}
    commands.runner = ["python", "test/main.py", "--no-builddir", "-q", "test_group"]
"""
MPI_PYTEST = """
    [tool.nox-stages.stages.unit]
    install.packages = ["mpich"]
    launcher = "mpirun"
    per-test.world-size = { marker = "parallel", argument = "nprocs", parameter = "_nprocs", default = 1 }
    per-test.parallel = 2
"""
_COMMON = ["--cov=torchmetrics", "--reruns=3", "unittests/regression/test_pearson.py"]
LIBRARIES = [
    heat("1.8.0", ["tests"]),
    Library(
        "torchmetrics",
        "1.9.0",
        TORCHMETRICS_SDIST,
        [
            ByHand(f"unit(domain='{domain}')", ["--doctest-plus", f"torchmetrics/{domain}"], cwd="src")
            for domain in ("regression", "retrieval")
        ],
    ),
    Library("mpi4py", "4.1.2", MPI4PY, [ByHand(f"unit(world_size={n})", MPI4PY_TESTS, n) for n in (1, 3)]),
    Library("mpi-pytest", "2026.0", MPI_PYTEST, [ByHand("unit", [])]),  # by hand, it starts mpiexec for each test
    heat(None, [f"tests/core/test_{name}.py" for name in "exponential logical relational rounding types".split()]),
    Library(
        "torchmetrics",
        None,
        TORCHMETRICS_CHECKOUT,
        [
            ByHand("unit", ["unittests/bases/test_aggregation.py", *_COMMON, "-m", "not DDP"], cwd="tests"),
            ByHand("distributed", [*_COMMON, "-m", "DDP"], cwd="tests", env={"USE_PYTEST_POOL": "1"}),
        ],
        # coverage.py rejects the settings in its pyproject.toml, which its own CI, running from tests/, never reads.
        {"tests/.coveragerc": ""},
    ),
]
