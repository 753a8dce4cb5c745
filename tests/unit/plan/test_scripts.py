import os

import pytest

from calls import call
from nox_stages.plan.plan import steps
from nox_stages.runner.planning import plan_here
from nox_stages.runner.source_checkout import submodule_address
from nox_stages.util.errors import StageError
from nox_stages_agent.protocol.job import extended

COMMANDS = """
launcher = "local"
commands.usual = ["a"]
commands.five = { command = ["b"], world-size = 5 }
commands.alone = { command = ["c"], world-size = false }
"""


@pytest.fixture
def plan(here):
    def plan(settings, *args):
        files = {"tests/unit/test_a.py": "", "tests/e2e/test_b.py": ""}
        invocation = call(here.make(files, f"[tool.nox-stages.stages.unit]\n{settings}"), *args)
        plan.project = invocation.project
        return plan_here(invocation, invocation.project.settings.variants("unit")[0])

    return plan


def test_each_command_has_its_own_ranks(plan):
    whole = plan(COMMANDS)
    found = [(step.args, step.ranks, "WORLD_SIZE" in step.variables) for step in steps(plan.project, whole)]
    assert found == [(["a"], 2, True), (["b"], 5, True), (["c"], 0, False)]


def test_names_pick_commands_and_other_arguments_go_to_them(plan):
    assert plan(COMMANDS, "alone", "usual", "-v", "five").commands == {
        "usual": ["a", "-v", "five"],
        "alone": ["c", "-v", "five"],
    }
    assert list(plan(COMMANDS, "-v").commands) == ["usual", "five", "alone"]
    with pytest.raises(StageError, match=r'no command "alon"\. Did you mean "alone"'):
        plan(COMMANDS, "alon")


def test_pytest_gets_its_paths_from_cwd(plan):
    made = plan(
        'cwd = "tests"\ntests = ["tests/unit"]\nignore = ["tests/unit/test_a.py"]',
        "tests/unit/test_a.py::x",
        "-k",
        "tests",
    )
    assert made.args == ["unit", "--ignore=unit/test_a.py", "unit/test_a.py::x", "-k", "tests"]
    assert made.stage_filter.others[0].paths == ["e2e"]


@pytest.mark.parametrize(
    ("shell", "setting", "value"),
    [
        (None, '{ prepend = ["lib"] }', "ROOT/lib"),
        ("", '{ prepend = ["lib"], append = ["/z"] }', "ROOT/lib:/z"),
        ("/mine", '{ prepend = ["./lib", "/a"], append = ["../up"] }', "ROOT/lib:/a:/mine:ABOVE/up"),
        (None, '{ default = "x" }', "x"),
        ("mine", '{ default = "x" }', "mine"),
        (None, '{ default = "/x", append = ["/z"] }', "/x:/z"),
    ],
)
def test_a_variable_builds_on_the_shells(plan, here, monkeypatch, shell, setting, value):
    if shell is not None:
        monkeypatch.setenv("SOME_PATH", shell)
    made = plan(f"cwd = 'tests'\nenv.SOME_PATH = {setting}")
    env = extended({name: one.value for name, one in made.variables.items()}, made.extensions(str))
    assert env["SOME_PATH"] == value.replace("ROOT", str(here.root)).replace("ABOVE", str(here.root.parent))
    assert "SOME_PATH" not in made.left_out


def test_a_container_extends_its_own_list_and_stage_env_replaces_it(plan, monkeypatch):
    monkeypatch.setenv("SOME_PATH", os.getcwd())
    assert plan('env.SOME_PATH.prepend = ["lib"]').variables["SOME_PATH"].describes_host
    assert plan('env.SOME_PATH.prepend = ["lib"]', "--stage-env=SOME_PATH=x").extensions(str) == {}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('command = ["a"]\ncommands.b = ["b"]', "cannot be used with `command`"),
        ('commands.b = ["b"]\nmarker = "x"', "is for pytest"),
        ("commands = {}", "is empty"),
        ('commands.b = "python x.py"', "commands.b must be a list"),
        ('commands."a::b" = ["b"]', "a name must be one word"),
        ("commands.b = { world-size = 2 }", "needs the key command"),
        ('commands.b = { command = ["b"], world-size = 2 }', "needs a `launcher`"),
        ('cwd = "test"', "Did you mean tests?"),
        ('cwd = "noxfile.py"', "is not a folder"),
        ('cwd = "../x"', "inside it"),
        ('cwd = "tests"\ntests = ["unit"]', "Write tests/unit."),
        ('artifacts = ["/etc/*"]', "inside it"),
        ("env.A = {}", "needs `prepend`, `append` or `default`"),
        ('env.A = { prepend = "lib" }', "Put it in brackets"),
        ('env.RANK = { default = "0" }', "is set by nox-stages"),
    ],
)
def test_mistakes_are_named(plan, settings, message):
    with pytest.raises(StageError) as raised:
        plan(settings)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("parent", "address", "whole"),
    [
        ("https://git.example/org/lib.git", "../data.git", "https://git.example/org/data.git"),
        ("git@git.example:org/lib/", "../../other/data", "git@git.example:other/data"),
        ("/srv/lib", "./data", "/srv/lib/data"),
        ("/srv/lib", "https://git.example/data", "https://git.example/data"),
    ],
)
def test_a_submodules_address_may_be_relative(parent, address, whole):
    assert submodule_address(parent, address) == whole
