"""The files that builds leave in the checkout: whose they are, and what is done about another's."""

import pytest

from nox_stages.commands.configuration import load_project
from nox_stages.environments import outputs, sources
from nox_stages.environments.observed import Observation
from nox_stages.environments.outputs import Outputs

MODULE = "calc/_c.cpython-311-darwin.so"


@pytest.fixture
def checkout(fresh):
    return fresh.write({"calc/__init__.py": "by hand", "pyproject.toml": ""})


def view(checkout, environment):
    return Outputs(load_project(checkout.root), environment)


def build(checkout, environment, files, wrote=(), patched=()):
    """A compiling build, during which `files` are written. It is seen to write `wrote`, and to edit `patched`."""
    project, left = load_project(checkout.root), view(checkout, environment)
    seen = Observation(wrote=frozenset([*wrote, *patched]), overwrote=frozenset(wrote), ran_programs=True)
    folder = sources.Build(project=project, listing=[], packaged=["calc"], editable=True, observation=seen)
    with left.set_aside(lambda path: True):
        before = outputs.snapshot(project, project.root)
        checkout.write(files)
        left.save(outputs.identify(folder, files, before), view(checkout, environment).intact())


def switch_to(checkout, environment, python="3.11", trust=False):
    left = view(checkout, environment)
    left.put_right(left.misplaced(python, keep_unknown=trust))
    return {path.name: path.read_text() for path in (checkout.root / "calc").iterdir() if path.stem != "__init__"}


def test_each_environment_gets_back_its_own_files_and_none_of_anothers(checkout):
    cuda = {MODULE: "cuda", "calc/libgpu.so": "gpu", "calc/config.py": "CUDA = True"}
    build(checkout, "cuda", cuda, wrote=["calc/config.py"])
    build(checkout, "cpu", {MODULE: "cpu", "calc/config.py": "CUDA = False"}, wrote=["calc/config.py"])
    assert sorted(switch_to(checkout, "cpu").values()) == ["CUDA = False", "cpu"]
    assert view(checkout, "cuda").why_build_again() is None
    assert sorted(switch_to(checkout, "cuda").values()) == ["CUDA = True", "cuda", "gpu"]


def test_modules_for_different_pythons_stay_side_by_side(checkout):
    build(checkout, "old", {MODULE: "old"})
    build(checkout, "new", {MODULE.replace("311", "312"): "new"})
    assert view(checkout, "old").misplaced("3.11", keep_unknown=False) == []
    assert view(checkout, "new").misplaced("3.12", keep_unknown=False) == []


def test_a_module_that_the_build_no_longer_makes_is_gone_but_not_after_a_failed_build(checkout):
    build(checkout, "only", {MODULE: "old"})
    with pytest.raises(RuntimeError), view(checkout, "only").set_aside(lambda path: True):
        raise RuntimeError
    assert checkout.read(MODULE) == "old"
    build(checkout, "only", {})
    assert switch_to(checkout, "only") == {}


def test_what_was_compiled_by_hand_stays_only_when_nothing_is_checked(checkout):
    build(checkout, "only", {MODULE: "ours"})
    checkout.write({MODULE: "by hand"})
    assert list(switch_to(checkout, "only", trust=True).values()) == ["by hand"]
    assert list(switch_to(checkout, "only").values()) == ["ours"]


@pytest.mark.parametrize("patched", [[], ["calc/__init__.py"]])
def test_a_file_that_may_hold_someones_work_is_never_replaced_or_removed(checkout, patched):
    build(checkout, "first", {"calc/new.py": "draft", "calc/__init__.py": "draft"}, patched=patched)
    build(checkout, "second", {"calc/new.py": "finished", "calc/__init__.py": "finished"}, patched=patched)
    for environment in ("first", "second"):
        assert switch_to(checkout, environment) == {"new.py": "finished"}
        assert checkout.read("calc/__init__.py") == "finished"
    assert "calc/new.py" in view(checkout, "first").why_build_again()


def test_an_edit_to_a_generated_file_is_left_for_a_build_to_overwrite(checkout):
    build(checkout, "only", {"calc/config.py": "made"}, wrote=["calc/config.py"])
    checkout.write({"calc/config.py": "edited"})
    assert switch_to(checkout, "only") == {"config.py": "edited"}
    assert view(checkout, "only").why_build_again() == "calc/config.py changed"
