import time

import pytest

from calls import call
from nox_stages.runner import artifacts
from nox_stages.runner.planning import plan_here
from nox_stages.settings.matrix import Variant


@pytest.fixture
def keep(here):
    def keep(files, patterns, began=0):
        invocation = call(here.make(files, f"[tool.nox-stages]\nartifacts = {patterns}\npass-env = ['KEY']"))
        kept, notes = artifacts.keep(
            invocation.project, plan_here(invocation, Variant("unit")), here.root / "stage-results/run", began
        )
        return {one.path: one for one in kept}, notes

    return keep


def test_folders_and_patterns_keep_their_paths_and_leave_out_ours(keep, here, tmp_path):
    (tmp_path / "private").write_text("x")
    files = dict.fromkeys(["out/a/.b", "c.log", "d/e.log", "stage-results/runs/x/f.log", ".nox/g.log"], "text")
    here.write(files)
    (here.root / "out/link").symlink_to(tmp_path / "private")
    (here.root / "d/loop").symlink_to(here.root)
    (here.root / "d/again").symlink_to(here.root)
    kept, notes = keep({}, ["out", "**/*.log", "*.png"])
    assert list(kept) == ["out/a/.b", "c.log", "d/e.log"]
    assert notes == ("*.png matches no file",)
    assert here.read("stage-results/run/artifacts/out/a/.b") == "text"


def test_what_is_over_the_limit_is_named(keep, monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_BYTES", 10)
    kept, [note] = keep({"o/a": "x" * 6, "o/b": "x" * 6, "o/c": "x"}, ["o"])
    assert list(kept) == ["o/a", "o/c"] and note.startswith("left out o/b: a run keeps at most")


def test_a_secret_is_hidden_and_other_files_are_exact(keep, here, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2hunter2")
    keep({"o/log": "key=hunter2hunter2\n", "o/data": "a://b:c@d"}, ["o"])
    assert [here.read(f"stage-results/run/artifacts/o/{name}") for name in ("log", "data")] == [
        "key=***\n",
        "a://b:c@d",
    ]


def test_a_file_from_before_the_run_is_marked(keep):
    assert [keep({"o": ""}, ["o"], began)[0]["o"].is_older for began in (0, time.time() + 60)] == [False, True]


def test_names_that_an_upload_would_refuse_are_escaped_and_stay_distinct(keep):
    kept, _ = keep(dict.fromkeys(["out/10:20/a?", "out/10%3A20/a?", "out/50%"], ""), ["out"])
    assert set(kept) == {"out/10%3A20/a%3F", "out/10%253A20/a%3F", "out/50%"}
