from textwrap import dedent

import pytest

from calls import call
from nox_stages.commands.naming import variants_named
from nox_stages.runner.planning import plan_here
from nox_stages.settings.matrix import Variant
from nox_stages.util.errors import StageError

AXES = 'python = ["3.11", "3.12"]\nmatrix.torch = ["2.8", "2.9"]\n'


@pytest.fixture
def invoke(here):
    def invoke(unit, top="", *args):
        settings = f"[tool.nox-stages]\n{dedent(top)}\n[tool.nox-stages.stages.unit]\n{dedent(unit)}"
        return call(here.make({"tests/a/test_a.py": "", "tests/b/test_b.py": ""}, settings), *args)

    return invoke


def names(invocation, stage="unit"):
    settings = invocation.project.settings
    return [settings.session_name(variant) for variant in settings.variants(stage)]


def plans(invocation, stage="unit"):
    return [plan_here(invocation, variant) for variant in invocation.project.settings.variants(stage)]


def test_sessions_and_run_ids_name_every_axis(invoke):
    invocation = invoke(AXES + 'matrix.exclude = [{ python = "3.12", torch = "2.8" }]')
    assert names(invocation) == [
        "unit(python='3.11', torch='2.8')",
        "unit(python='3.11', torch='2.9')",
        "unit(python='3.12', torch='2.9')",
    ]
    assert str(plans(invocation)[2].run_id) == "unit_py3.12_torch-2.9"


def test_values_that_look_alike_in_a_folder_name_get_different_ids(invoke):
    values = ["a/b", "a b", "A-B", "a-b", "x" * 200, "x" * 201]
    ids = [str(plan.run_id).lower() for plan in plans(invoke(f"matrix.v = {values}\nmatrix.w = ['{'y' * 99}']"))]
    assert len(set(ids)) == len(values) and max(map(len, ids)) < 100


def test_a_placeholder_takes_its_value_in_any_string(invoke):
    [first, second] = plans(
        invoke(
            """
            matrix.part = ["a", "b"]
            matrix.how = ["local"]
            matrix.fast = [true]
            tests = ["tests/{matrix.part}"]
            launcher = "{matrix.how}"
            env."ON_{matrix.part}" = "{matrix.fast} {matrix.other} ${{matrix.part}} {x}"
            """,
            'install.packages = ["lib-{matrix.part}"]',
        )
    )
    assert (first.args, second.args, second.ranks) == (["tests/a"], ["tests/b"], 2)
    assert second.variables["ON_b"].value == "true {matrix.other} ${{matrix.part}} {x}"
    assert second.install.settings.packages == ("lib-b",)


def test_a_forced_python_fills_its_placeholder(invoke):
    settings = invoke('python = ["3.11"]\nenv.A = "{matrix.python}"').project.settings
    assert settings.row(Variant("unit", "3.13")).stage.env == {"A": "3.13"}


def test_python_may_follow_an_axis(invoke):
    invocation = invoke('matrix.py = ["3.11", "3.12"]\npython = "{matrix.py}"')
    assert names(invocation) == ["unit(py='3.11')", "unit(py='3.12')"]
    assert [plan.install.python for plan in plans(invocation)] == ["3.11", "3.12"]


def test_an_included_row_sets_keys_without_bringing_back_what_was_excluded(invoke):
    invocation = invoke(
        AXES
        + """matrix.exclude = [{ python = "3.12", torch = "2.8" }]
        matrix.include = [{ torch = "2.8", retries = 2 }, { python = "3.13", torch = "2.8" }, { torch = "3.0" }]"""
    )
    found = [(plan.run_id.python, plan.run_id.matrix[0][1], plan.stage.retries) for plan in plans(invocation)]
    assert found == [
        ("3.11", "2.8", 2),
        ("3.11", "2.9", 0),
        ("3.12", "2.9", 0),
        ("3.13", "2.8", 2),
        ("3.11", "3.0", 0),
        ("3.12", "3.0", 0),
    ]


def test_an_included_value_makes_a_key_an_axis(invoke):
    assert names(invoke('matrix.include = [{ deps = "oldest" }]')) == ["unit(deps='default')", "unit(deps='oldest')"]
    invocation = invoke("", "stages.distributed.matrix.include = [{ world-size = 4 }]")
    assert names(invocation, "distributed") == ["distributed(world_size=2)", "distributed(world_size=4)"]


def test_a_row_for_one_runner_applies_under_its_label(invoke):
    unit = """
        python = ["3.11", "3.12"]
        ci.runners = ["linux", ["gpu", "amd"]]
        matrix.exclude = [{ runner = ["gpu", "amd"], python = "3.11" }]
        matrix.include = [{ runner = "mac", python = "3.12", env.A = "mac" }]
    """
    rows = invoke(unit).project.settings.rows["unit"]
    assert [(row.variant.python, row.label) for row in rows] == [
        ("3.11", "linux"),
        ("3.12", "linux"),
        ("3.12", "gpu+amd"),
        ("3.12", "mac"),
    ]
    assert "A" not in plans(invoke(unit))[1].variables
    assert plans(invoke(unit, "", "--stage-label=mac"))[1].variables["A"].value == "mac"


def test_variants_with_equal_needs_share_an_environment(invoke):
    invocation = invoke(
        'matrix.mode = ["a", "b"]\nmatrix.idna = ["3.7", "3.10"]\ninstall.packages = ["idna=={matrix.idna}"]',
        'stages.e2e = { tests = ["tests/b"], install.packages = ["idna==3.10"] }',
    )
    assert [plan.install.name for plan in plans(invocation)] == [
        "py_default_unit_idna-3.7",
        "py_default_unit_idna-3.10",
    ] * 2
    assert plans(invocation, "e2e")[0].install.name == "py_default_unit_idna-3.10"


def test_unit_leaves_out_what_any_variant_of_e2e_runs(invoke):
    [plan] = plans(invoke("", 'stages.e2e = { matrix.part = ["a", "b"], tests = ["tests/{matrix.part}"] }'))
    assert [tests.paths for tests in plan.stage_filter.others] == [["tests/a"], ["tests/b"]]


def test_a_stage_inherits_or_drops_the_matrix(invoke):
    top = (
        AXES
        + 'matrix.exclude = [{ python = "3.11" }]\nstages.lint = { command = ["x"], matrix = false, python = "3.11" }'
    )
    invocation = invoke('python = "3.12"', top)
    assert names(invocation) == ["unit(torch='2.8')", "unit(torch='2.9')"]
    assert names(invocation, "e2e") == ["e2e(python='3.12', torch='2.8')", "e2e(python='3.12', torch='2.9')"]
    assert names(invocation, "lint") == ["lint"]


def test_a_session_name_may_give_only_some_axes(invoke):
    settings = invoke(AXES).project.settings
    assert [one.python for one in variants_named(settings, 'unit(torch="2.9")')] == ["3.11", "3.12"]
    assert variants_named(settings, "test_it(a)") == []
    for wrong in ("unit(torch='3')", "unit(torch", "unit(1)"):
        with pytest.raises(StageError, match="there is no session"):
            variants_named(settings, wrong)


@pytest.mark.parametrize(
    ("unit", "message"),
    [
        ("matrix.torch = [2.10]", "matrix.torch: put 2.1 in quotes"),
        ("matrix.torch = []", "matrix.torch: is empty"),
        ('matrix.torch = "2.9"', "matrix.torch must be a list"),
        ('matrix.torch = ["a", "a"]', "lists a value twice"),
        ('matrix.torch = [["a"]]', "one line of text"),
        ('matrix.python = ["3.12"]', "Write python = [...] outside `matrix`"),
        ('matrix."a b" = ["x"]', "must begin with a letter"),
        ('matrix.a-b = ["x"]\nmatrix.a_b = ["y"]', "differ only in - and _"),
        ("matrix = true", "must be a table of axes"),
        ('matrix.excludes = [{ python = "3" }]', 'Did you mean "exclude"?'),
        ('matrix.exclude = ["x"]', "each row must be a table"),
        (AXES + "matrix.exclude = [{}]", "row 1: names no axis"),
        (AXES + 'matrix.exclude = [{ torch = "2.7" }]', "row 1: matches nothing"),
        (AXES + 'matrix.exclude = [{ python = "3.11", trch = "2.8" }]', 'trch is not an axis. Did you mean "torch"?'),
        (AXES + 'matrix.exclude = [{ torch = "2.8" }, { torch = "2.9" }]', "leaves nothing to run"),
        (AXES + "matrix.include = [{ retries = 1 }]", "row 1: names no axis"),
        (AXES + 'matrix.include = [{ torch = "2.8", retris = 1 }]', "Did you mean retries?"),
        (AXES + "matrix.include = [{ python = 3.13 }]", "put 3.13 in quotes"),
        (AXES + "matrix.include = [{ python = 3 }]", "python must be"),
        ('world-size = 2\nmatrix.include = [{ world-size = "many" }]', "world-size must be"),
        (AXES + "matrix.include = [{ runner = 1 }]", "ci.runners must be"),
        (AXES + 'matrix.include = [{ deps = "nope" }]', 'no dependency set is called "nope"'),
        (AXES + 'matrix.include = [{ torch = "2.8", ci.runners = ["a"] }]', "Name it with `runner`"),
        ('matrix.include = [{ python = "3.13" }]', "only some rows of the matrix have a `python`"),
        ('matrix.x = ["a", "c"]\ntests = ["tests/{matrix.x}"]', "tests, in unit(x='c'): tests/c does not exist"),
        ('matrix.x = ["local", "nope"]\nlauncher = "{matrix.x}"', "launcher must be"),
        ("\n".join(f"matrix.a{n} = {list(range(10))}" for n in range(12)), "the limit is 2,000"),
    ],
)
def test_mistakes_are_named(invoke, unit, message):
    with pytest.raises(StageError) as raised:
        invoke(unit)
    assert message in str(raised.value)


def test_an_inherited_exclusion_must_match_somewhere(invoke):
    with pytest.raises(StageError, match=r"tool\.nox-stages\.matrix\.exclude, row 1: matches nothing"):
        invoke("", 'matrix.exclude = [{ python = "3.9" }]')
