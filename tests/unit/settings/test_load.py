"""Reading the settings: the cascade, and what is rejected with which message."""

import contextlib
from functools import partial
from textwrap import dedent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import fields

from nox_stages import places
from nox_stages.ci import rules as ci_rules
from nox_stages.commands.configuration import load_project
from nox_stages.settings import load, model, rules
from nox_stages.util.errors import StageError


@pytest.fixture
def read(tmp_path):
    (tmp_path / "tests/e2e").mkdir(parents=True)

    def read(text):
        data = text if isinstance(text, bytes) else ("[tool.nox-stages]\n" + dedent(text)).encode()
        (tmp_path / "pyproject.toml").write_bytes(data)
        return load_project(tmp_path).settings

    return read


def test_no_file_means_the_defaults(tmp_path):
    stages = load_project(tmp_path).settings.stages
    assert {name: stage.world_size for name, stage in stages.items()} == {"unit": None, "e2e": None, "distributed": 2}


def test_tables_merge_by_key_and_lists_are_replaced(read):
    stages = read("""
        env = { A = "1", B = "1" }
        pass-env = ["X"]
        install = { mode = "wheel", groups = ["a"] }
        container = { image = "i", engine = "podman", options = ["--ipc=host"] }
        stages.unit = { env.B = "2", pass-env = ["Y"], install.groups = [], container.name = "n" }
    """).stages
    unit, e2e = stages["unit"], stages["e2e"]
    assert (unit.env, unit.pass_env, unit.install.mode, unit.install.groups) == (
        {"A": "1", "B": "2"},
        ("Y",),
        "wheel",
        (),
    )
    assert unit.container == model.Container(name="n", engine="podman")
    assert (e2e.env["B"], e2e.install.groups, e2e.container.image) == ("1", ("a",), "i")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(read, encoding):
    assert read("[tool.nox-stages]\r\nretries = 2\r\n".encode(encoding)).defaults.retries == 2


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "stages.unit.test_timeout = 5",
            "unknown key tool.nox-stages.stages.unit.test_timeout. Did you mean test-timeout?",
        ),
        ("groups = []", "Did you mean install.groups?"),
        ("fail-under = 1", "Did you mean report.fail-under?"),
        ("unit.workers = 2", "Did you mean tool.nox-stages.stages.unit?"),
        ("stages.distibuted.world-size = 2", "did you mean distributed?"),
        ("stages.install.tests = ['tests']", "the name of a built-in session"),
        ("stages.'../up'.tests = ['tests']", "a name must begin with a letter"),
        ("python = [3.10]", "Use quotes."),
        ("env.THREADS = 1", "tool.nox-stages.env.THREADS must be a string or a table, not 1. Use quotes."),
        ("stages.e2e.command = 'python train.py'", "Put it in brackets"),
        ("launcher = 'mpi'", 'Did you mean "mpirun"?'),
        ("timeout = -1", "timeout must be a number above 0, not -1"),
        ("timeout = nan", "timeout must be a number above 0"),
        ("workers = true", "workers must be a whole number from 0"),
        ("report.fail-under = 101", "from 0 to 100"),
        ("stages.e2e.tests = ['tests/e2f']", "stages.e2e.tests: tests/e2f does not exist. Did you mean tests/e2e?"),
        ("install.requirements = ['nowhere.txt']", "tool.nox-stages.install.requirements: nowhere.txt does not exist"),
        ("env.WORLD_SIZE = '2'", "use the key `world-size`"),
        ("stages.unit.env.COVERAGE_FILE = 'x'", "COVERAGE_FILE is set by nox-stages"),
        ("devices = 1\nenv.CUDA_VISIBLE_DEVICES = '0'", "`devices` sets CUDA_VISIBLE_DEVICES"),
        ("deps = ['oldst']", 'Did you mean "oldest"?'),
        ("stages.e2e = { command = ['x'], marker = 'm' }", "marker: is for pytest"),
        ("stages.distributed = { launcher = 'local', workers = 2 }", "xdist cannot split them"),
        ("stages.distributed = { launcher = 'local', nodes = 2 }", "span machines"),
        ("stages.distributed = { launcher = 'srun', nodes = 3, world-size = 2 }", "at least `nodes`"),
        ("container = { image = 'a', name = 'b' }", "exactly one of"),
        ("container = true", "exactly one of"),
        ("container = { name = 'a', options = ['-t'] }", "container.options: cannot change"),
        ("container.build = 'Nofile'", "container.build: Nofile does not exist"),
        ("container = { image = 'a', engine = 'dokcer' }", '"singularity", not "dokcer". Did you mean "docker"?'),
        ("stages.distributed = { launcher = 'srun', nodes = 2, container.image = 'a' }", "run on one machine"),
        ("stages.distributed = { launcher = 'srun', devices = 'all' }", "Slurm needs a number"),
        ("stages.distributed = { launcher = 'mpirun', nodes = 2, devices = 1 }", "cannot be leased on the other hosts"),
        ("stages.e2e.launcher-args = ['-v']", 'only the launchers "torchrun", "mpirun" and "srun"'),
        ("stages.distributed = { launcher = 'local', world-size = false }", 'only with launcher = "none"; local needs'),
        ("stages.e2e.source = { git = 'x', rev = 'main' }", "a full commit id"),
        ("ci.runners = [['a', 'b'], 'a+b']", "ci.runners: lists a value twice"),
        ("ci.schedules.weekly = '0 3 * * 7'", "its weekday must be from 0 to 6, not '7'"),
        ("ci.schedules.weekly = '0 3 * *'", "needs five cron fields"),
        ("ci.schedules.often = '*/2 * * * *'", "at most every 5 minutes"),
        ("timeout = 1e12", "The limit is 100,000,000."),
        ('pytest-args = ["\\u0000"]', "Remove its null character."),
        ("env = {", "pyproject.toml is not valid TOML"),
        ("ci.before = [" + "{a=" * 30 + "1" + "}" * 30 + "]", "nested more than 20 levels"),
        ("x = " + "[" * 5000, "nested too deeply"),
        (b"[tool.nox_stages]", "Did you mean [tool.nox-stages]?"),
        (b"# caf\xe9", "pyproject.toml:1: this is not UTF-8"),
        (b"#" * 5_000_000, "larger than the limit of 4 MB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_mistakes_are_named(read, text, said):
    with pytest.raises(StageError) as refusal:
        read(text)
    assert said in str(refusal.value)


@pytest.mark.parametrize("line", ["*/15 0-6,22 1 JAN-mar mon-fri", "5/20 3 * * 0"])
def test_cron_lines_that_github_takes(read, line):
    assert read(f"ci.schedules.mine = '{line}'").defaults.ci.schedules == {"mine": line}


TABLES = (
    model.RootTable,
    model.Install,
    model.DepSet,
    model.Container,
    model.Ci,
    model.Needs,
    model.Source,
    model.Report,
)
WORDS = ["unit", "e2e", "auto", "all", "devices", "srun", "local", "nccl", "wheel", "RANK", "..", "", "a\0b", "x" * 300]
keys = st.sampled_from([field.encode_name for table in TABLES for field in fields(table)] + WORDS)
scalars = (
    st.sampled_from(WORDS)
    | st.text(max_size=5)
    | st.integers(-1, 5)
    | st.integers()
    | st.floats()
    | st.booleans()
    | st.dates()
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=2), max_leaves=4
)
tables = st.dictionaries(keys, values, max_size=2)


@settings(max_examples=1500)
@given(values | tables | st.builds(lambda stage: {"stages": {"unit": stage}}, tables))
def test_any_table_gives_settings_or_a_message(tmp_path, table):
    with contextlib.suppress(StageError):
        loaded = load.load({"nox-stages": table})
        rules.check(loaded, tmp_path, [partial(places.violations, tmp_path), ci_rules.violations])
        assert loaded.stages.keys() >= {"unit", "e2e", "distributed"}
