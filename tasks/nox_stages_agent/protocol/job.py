"""What Nox asks of the agent. Paths are those of the place where it runs."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from nox_stages_agent.protocol.needs import PerTest

# Its value is "<agent's folder><os.pathsep><launch folder>". Empty means "leave this process alone".
JOB_VARIABLE = "NOX_STAGES_JOB"
# Set for ranks alone: the address at which their parent reached the supervisor.
SUPERVISOR_VARIABLE = "NOX_STAGES_SUPERVISOR"
# The plugin comes through PYTEST_PLUGINS, since tests read the command line.
PLUGIN = "nox_stages_agent.plugin"
SEED_VARIABLE = "NOX_STAGES_SEED"
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "BACKEND")
# Where launchers put a process's rank, each with its rank on the node. The innermost launcher comes first: mpirun
# inside a Slurm job leaves Slurm's variables too.
RANK_SOURCES = {
    "RANK": "LOCAL_RANK",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_LOCAL_RANK",
    "PMI_RANK": "MPI_LOCALRANKID",
    "PMIX_RANK": "",
    "PMI_ID": "",
    "SLURM_PROCID": "SLURM_LOCALID",
}
# Set on the way into a container: the names of the launcher's variables that were carried in.
CARRIED_VARIABLE = "NOX_STAGES_CARRIED"
NODE_VARIABLE = "SLURMD_NODENAME"
# A placeholder in a launcher's arguments, and in MASTER_PORT, for a port that is free when the launch begins.
FREE_PORT = "<free port>"
HIDDEN = "***"  # replaces a secret in all that is stored, test ids included
# For list variables such as PATH: the entries that the settings put before the place's own, and those after.
Extensions = Mapping[str, Sequence[Sequence[str]]]


class CoverageSettings(NamedTuple):
    """How each process measures coverage. What is unset follows the project's coverage settings."""

    root: str
    config_file: str | None
    branch: bool | None
    source: list[str]
    fallback_source: list[str]  # used where the project's settings name nothing to measure
    installed_copies: list[list[str]]  # pairs of a folder in the project and its installed copy
    at_once: bool  # start with the process, since the settings load other packages or measure the standard library


class StageTests(NamedTuple):
    """Tests that a stage selects: under `paths` (else all that pytest finds), matching `marker`."""

    paths: list[str]
    marker: str | None


class StageFilter(NamedTuple):
    own: StageTests
    others: list[StageTests]  # tests that belong to other stages
    never: list[str]  # paths and ids that are never collected
    user_args: list[str]
    markers: Sequence[str] = ()  # those of all stages, for the census
    colour: bool = False
    files: Sequence[str] | None = None  # the only ones that this launch collects; absolute, or from pytest's root


class KnownFailure(NamedTuple):
    """A listed failure that applies to this run."""

    test: str
    style: str  # how `test` is compared; see `known_failures.py`
    match: str | None
    skip: bool
    reason: str


class Placement(NamedTuple):
    """Where the ranks must land."""

    nodes: int
    is_even: bool  # no node may have two more than another
    advice: str


class Entry(NamedTuple):
    """For a supervisor that runs outside the stage's place, so that a launcher can start it on each node."""

    argv: list[str]  # runs the command that follows in the place
    env: dict[str, str]  # all the variables of the launcher and of that command


class Reuse(NamedTuple):
    """For a run that records what its processes use."""

    roots: list[str]  # the folders whose code is the project's
    units: list[str]  # those that need not run, by `identity.key_of_unit`
    tests: dict[str, str]  # those that need not run, by `identity.key_of`, each with the digest that its parameters had


class Preload(NamedTuple):
    address: str  # of the pool of warm interpreters
    modules: list[str]
    root: str
    project: list[str]  # the project's own top-level modules, which must not be among those that get loaded
    quick_exit: bool  # a fork does not tear the preloaded modules down
    import_seconds: int
    lane: int = 0  # launches that run at once need interpreters of their own


class Job(NamedTuple):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    fixed_env: list[str]  # those from the settings, which no other machine's shell may change
    unset: list[str]
    prepend: dict[str, str]  # folders to put first in list variables such as PATH
    work: str  # the folder for the launches' files
    command: str | None  # the test id of a command stage; None for pytest
    ranks: int  # 0 where one process runs
    launcher: list[str]  # the arguments before a rank's command; none where the supervisor starts the ranks
    rank_python: str
    many_hosts: bool
    queued: bool  # the launcher may wait in a queue, which only `timeout` limits
    check_mpi: bool
    test_timeout: float
    collect_timeout: float
    timeout: float
    spent: float  # of the timeout, by `before` commands
    retries: int
    seed: int | None  # shuffles the tests
    shard: list[int] | None
    shard_by_file: bool
    durations: dict[str, float]
    only: list[str] | None  # the tests to replay
    may_narrow: bool  # whether the user's arguments may choose among `only`
    known: list[KnownFailure]
    selection: StageFilter | None
    measure: CoverageSettings | None
    hook_in_path: bool  # the start-up hook is reached through PYTHONPATH, as nothing may be installed
    extend: Extensions = {}
    placement: Placement | None = None
    entry: Entry | None = None
    cancel: Sequence[str] = ()  # with the id of the ranks' Slurm job after it, if the launcher does not end by itself
    drops_missing: bool = False  # whether a test of `only` that is gone is left out, rather than not run
    reuse: Reuse | None = None
    preload: Preload | None = None
    isolate: Literal["file", "test"] | None = None
    per_test: PerTest | None = None
    in_order: bool = False  # `only` runs once, as it stands, in one process or group of ranks


def extended(env: Mapping[str, str], extend: Extensions) -> dict[str, str]:
    # An empty entry would mean the current folder.
    lists = {name: filter(None, [*first, env.get(name), *last]) for name, (first, last) in extend.items()}
    return {**env, **{name: os.pathsep.join(entries) for name, entries in lists.items()}}


def environment(env: dict[str, str], unset: list[str], prepend: dict[str, str], extend: Extensions) -> dict[str, str]:
    """The place's own variables with a job's on top. A name in `unset` may end in `*`."""
    prefixes = tuple(pattern[:-1] for pattern in unset if pattern.endswith("*"))
    result = {name: value for name, value in os.environ.items() if not (name in unset or name.startswith(prefixes))}
    return extended(extended(result | env, extend), {name: ([folder], []) for name, folder in prepend.items()})


def agent_home() -> str:
    """The folder that contains the package `nox_stages_agent`."""
    return os.path.abspath(os.path.join(__file__, "..", "..", ".."))
