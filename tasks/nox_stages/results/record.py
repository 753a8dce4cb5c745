"""run.json. Stored runs must open in every later release, so fields are only ever added, with defaults."""

from collections import Counter
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from nox_stages.plan.run_id import RunId
from nox_stages.results.schedule import Schedule

FORMAT = 1
Outcome = Literal[
    "passed",
    "failed",
    "skipped",
    "xfailed",
    "xpassed",
    "flaky",
    "known-failure",
    "timeout",
    "crashed",
    "not-run",
]
# "elsewhere": it matches no test of this stage, and may be another's.
State = Literal["failing", "skipped", "passing", "expired", "unmatched", "elsewhere", "untried"]
_StageName = Annotated[str, Meta(pattern=r"^[\w-]{1,100}\Z")]  # it names a file of the report
_ShardNumber = Annotated[int, Meta(ge=1, le=10_000)]
Mask = tuple[int, int, str]  # where a secret starts and ends in a source file, and what is shown in its place
PhaseName = Literal["install", "GPUs", "before", "start-up", "collection", "tests", "exit", "after", "results"]
RED = ("failed", "timeout", "crashed", "not-run")
_IN_SUMMARIES = (*RED, "flaky", "known-failure", "passed", "xfailed", "xpassed", "skipped")


class _Value(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class FailureDetail(_Value, frozen=True):
    """What one group of ranks, or the only process, had to say."""

    text: str
    ranks: tuple[int, ...] = ()
    heading: str = ""


class Attempt(_Value, frozen=True, kw_only=True):
    launch: int
    outcome: Outcome
    duration: float
    message: str = ""
    text: str = ""  # tracebacks and stacks of all ranks; cut short here, and whole in logs/failures.log
    details: tuple[FailureDetail, ...] = ()  # the same by rank, in a stage with ranks
    rank: int | None = None  # the first to fail
    file: str = ""
    line: int = 0
    summary: str = ""  # the error on one line; like `raised_at`, it was read from the text before that was cut short
    raised_at: str = ""  # as in "src/model.py:12"
    known: str = ""  # the entry of the known failures that covers it


class TestResult(_Value, frozen=True, kw_only=True):
    id: str
    outcome: Outcome
    duration: float
    message: str = ""
    attempts: tuple[Attempt, ...] = ()  # left out where the one attempt went well
    uncollected: bool = False  # it is a file or folder that was skipped whole, or could not be imported
    properties: tuple[tuple[str, str], ...] = ()  # from pytest's `record_property`
    reused: bool = False  # it did not run this time, and this is its earlier result
    outdated: bool = False  # it is reused, although its inputs may have changed since
    logs: str = ""  # the folder within logs/ that has those of a reused result
    slower_than: float | None = None  # its duration in the run before, if it has become slower


class Order(_Value, frozen=True, kw_only=True):
    """What one process, or group of ranks, did up to its last failure. `order.py` packs and unpacks the lists."""

    tests: tuple[str, ...]  # in the order in which they ran
    failed: tuple[str, ...]
    files: tuple[str, ...]  # those that it collected
    seed: int


class Phase(_Value, frozen=True, kw_only=True):
    name: str  # one of `PhaseName`, or of a later release's
    seconds: float
    launch: int = 0
    is_relaunch: bool = False


class ProcessTime(_Value, frozen=True, kw_only=True):
    """What one rank, worker or command took in all launches."""

    name: str
    setup: float = 0
    call: float = 0
    teardown: float = 0
    waited: float = 0  # for other ranks
    peak_memory: int = 0  # in bytes; 0 if it is not known


class Problem(_Value, frozen=True):
    """Something that fails a stage, and is no one test's fault."""

    message: str
    text: str = ""
    details: tuple[FailureDetail, ...] = ()
    reused: bool = False  # it is from an earlier run, which a narrowed one cannot clear
    logs: str = ""  # as for a test


class Scope(_Value, frozen=True, kw_only=True):
    """Where the run looked for source, by which a file that was added later is noticed."""

    folders: tuple[str, ...] = ()  # glob patterns, from the project's folder
    namespaces: bool = False  # whether their subfolders count without an __init__.py
    by_include: bool = False  # the settings' `include` chose the files instead
    unmeasured: tuple[str, ...] = ()  # files that were there, and are not in the data


class UnforwardedVariable(_Value, frozen=True, kw_only=True):
    """A variable of the shell that the stage's code reads, and did not get."""

    name: str
    read_by: str
    secret: bool = False


class Artifact(_Value, frozen=True, kw_only=True):
    path: str  # in the run's artifacts/, and in the project
    size: int
    is_older: bool = False  # it was there before the run, which did not write it


class PluginFile(_Value, frozen=True, kw_only=True, omit_defaults=False):
    """The answers of a coverage.py plugin's `FileReporter`."""

    lines: tuple[int, ...] = ()
    excluded_lines: tuple[int, ...] = ()
    no_branch_lines: tuple[int, ...] = ()
    arcs: tuple[tuple[int, int], ...] = ()
    exit_counts: tuple[tuple[int, int], ...] = ()
    translations: tuple[tuple[int, tuple[int, ...]], ...] = ()  # the lines that count as others
    error: str = ""


class Plugins(_Value, frozen=True, kw_only=True):
    """What the project's coverage.py plugins contribute to a report, which therefore does not need them."""

    modules: tuple[str, ...] = ()
    options: dict[str, tuple[Any, Any]] = {}  # those that they changed, before and after
    files: dict[str, PluginFile] = {}  # those that they trace


class Measured(_Value, frozen=True, kw_only=True):
    digest: str  # of coverage.db
    branch: bool
    sources: dict[str, str]  # each measured file, and a digest of its text
    carried: tuple[str, ...] = ()  # those that a fresh checkout lacks; they are in the run's sources/
    masks: dict[str, tuple[Mask, ...]] = {}  # by file; its digest and its copy are of the masked text
    scope: Scope | None = None
    executed: bool = True
    lost: tuple[str, ...] = ()  # ranks and workers whose data is missing for no known reason
    gaps: tuple[str, ...] = ()  # other processes that did not save, and why
    config_file: str | None = None
    config_folder: str = "."  # from which the paths in the coverage settings start
    fail_under: float | None = None
    plugins: Plugins | None = None


class Listed(_Value, frozen=True, kw_only=True):
    """An entry of the known failures, and what the run showed of it."""

    where: str
    test: str
    state: State
    until: str = ""


class Unmatched(_Value, frozen=True):
    markers: tuple[str, ...]  # the stages' expressions that these tests do not match
    tests: tuple[str, ...]


class Census(_Value, frozen=True, kw_only=True):
    """What a whole run came across. Its ids are pytest's own, with the file's path from the project's folder."""

    files: tuple[str, ...] = ()  # those that pytest collected
    digest: str = ""  # of their text
    loaded: tuple[str, ...] = ()  # further ones that a command or a test's child ran
    marker: str = ""  # the value of pytest's `-m`
    deselected: tuple[str, ...] = ()
    unmatched: tuple[Unmatched, ...] = ()  # of the tests that were deselected or skipped
    renamed: dict[str, str] = {}  # for those of the run's ids that are not in that form


class Inputs(_Value, frozen=True, kw_only=True):
    """What the run was planned from, and what it ran on."""

    python: str | None = None  # as the settings name it
    deps: str = "default"
    world_size: int | None = None
    variant_world_size: int | str | None = field(default=None, name="cell_world_size")  # as the settings name it
    matrix: dict[str, str | int | bool] = {}  # the project's own axes
    backend: str | None = None
    shard: tuple[_ShardNumber, _ShardNumber] | None = None
    label: str | None = None
    seed: int = 0
    shuffled: bool = False
    host: bool = False
    args: tuple[str, ...] = field(default=(), name="words")
    variables: dict[str, str] = {}
    withheld: tuple[str, ...] = ()  # variables that the run had, whose values are not stored
    python_version: str = ""
    packages: dict[str, str] = {}
    direct_packages: tuple[str, ...] = ()
    image: str | None = None
    image_id: str | None = None
    devices: tuple[str, ...] = ()
    commit: str | None = None
    source_commit: str | None = None  # of the stage's `source`
    system: str = ""
    digests: dict[str, str] = {}  # of the settings, arguments, variables, packages, Python, image and GPUs
    files: str = ""  # a digest of what the project's files held when it began
    files_left: str = ""  # the same at its end; empty if more than the tests' output had changed by then


class Run(_Value, frozen=True, kw_only=True):
    format: Annotated[int, Meta(ge=1)]
    stage: _StageName
    status: Literal["passed", "failed", "skipped"]
    reason: str
    tests: tuple[TestResult, ...]
    id: str
    session: str
    finished: bool
    started: str
    inputs: Inputs
    version: str = ""  # of the nox-stages that wrote it
    id_parts: RunId | None = None  # None only until `migration.py` has seen an older record
    duration: float = 0
    selection: str = "all"  # the kind of `Selection` that chose its tests
    narrowed: bool = False
    completed: bool = False  # it is narrowed, and reuses the results of a whole run for the rest
    selected: bool = False  # `--stage-affected` chose its tests
    unmeasured: bool = False  # `--stage-no-coverage`
    span: tuple[float, float] | None = None  # when its tests began and ended, in Unix time
    file_names: str = ""  # a digest of those that the project had
    timeline: tuple[Phase, ...] = ()  # each begins where the last ended
    processes: tuple[ProcessTime, ...] = ()
    schedule: Schedule | None = None
    orders: tuple[Order, ...] = ()  # one for each process in which a test failed; the latest run's come first
    overridden: bool = False
    cut: str = ""  # equal for shards that were cut from the same tests and durations
    min_tests: int = 1
    fail_on_flaky: bool = False
    measures: bool = True
    coverage: Measured | None = None
    problems: tuple[Problem, ...] = ()
    leftovers: tuple[str, ...] = ()
    unpassed: tuple[UnforwardedVariable, ...] = ()
    listed: tuple[Listed, ...] = ()
    census: Census | None = None
    artifacts: tuple[Artifact, ...] = ()
    artifact_notes: tuple[str, ...] = ()  # on the files that were not kept


def executed(tests: tuple[TestResult, ...]) -> int:
    return sum(test.outcome not in ("skipped", "not-run") and not test.uncollected for test in tests)


def was_executed(test: TestResult) -> bool:
    is_not_called = test.outcome == "xfailed" and test.message.startswith("[NOTRUN]")  # `xfail(run=False)`
    return not (test.outcome in ("skipped", "not-run") or test.uncollected or is_not_called)


def shown_outcome(test: TestResult) -> str:
    """An outdated failure is still a failure, but an outdated pass is no pass."""
    return "outdated" if test.outdated and test.outcome not in RED else test.outcome


def tally(tests: tuple[TestResult, ...]) -> str:
    counts = Counter(map(shown_outcome, tests))
    text = ", ".join(f"{counts[outcome]} {outcome}" for outcome in (*_IN_SUMMARIES, "outdated") if counts[outcome])
    reused = sum(test.reused and shown_outcome(test) != "outdated" for test in tests)
    return f"{text} ({reused} reused)" if reused else text or "no tests"
