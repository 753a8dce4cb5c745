import pytest

import workflows
from calls import call
from nox_stages.ci import paths
from nox_stages.ci.selection import select
from projects import PASSING, Project

FILES = {"tests/test_it.py": PASSING, "known.txt": "", "docs/a.md": "", "README.md": ""}
SETTINGS = """
    [tool.nox-stages]
    ci.branch = ["main", "release/*"]
    stages.code = { command = ["true"], known-failures = "known.txt", ci.paths = ["src/**", "vendor/lib/src"] }
    stages.most = { command = ["true"], ci.paths-ignore = ["docs/", "*.md"] }
    stages.unit.ci = { paths = ["**.py"], paths-ignore = ["src/calc/data/**"] }
"""
ALL = {"unit", "code", "most"}


@pytest.fixture
def topic(here):
    """A checkout of a new branch."""
    here.make(FILES, SETTINGS).commit()
    here.git("checkout", "--quiet", "-b", "topic")
    return here


def running(project, **env):
    return {job.id for job in select(call(project).project, env).expected}


def on_github(project, event, **payload):
    return running(project, **workflows.variables_for(workflows.context_for(event, payload), project.root.parent))


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("src", ["src", "src/a/b.py"], ["src2/a", "a/src/b"]),
        ("src/*.py", ["src/a.py", "src/.py"], ["src/a/b.py", "src/a.pyi"]),
        ("**/test_*", ["test_a", "a/b/test_c.py"], ["a/my_test_b"]),
        ("a/**/b", ["a/b", "a/x/y/b/c"], ["a/xb"]),
        ("./c++ (old)/", ["c++ (old)/new\nline"], ["cc (old)/a"]),
        ("/docs", ["docs/a"], ["a/docs"]),
        (".", ["a", "b/c"], []),
    ],
)
def test_patterns(pattern, matching, others):
    assert list(filter(paths.matcher([paths.from_root("", pattern)]).fullmatch, matching + others)) == matching


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("README.md", set()),
        ("docs/é b/c.txt", set()),
        ("src/notes.md", {"code", "most"}),
        ("src/calc/data/a.py", {"code", "most"}),
        ("tests/test_new.py", {"unit", "most"}),
        ("known.txt", {"code", "most"}),
        (".github/workflows/other.yml", ALL),
    ],
)
def test_only_what_a_change_can_touch_runs(topic, path, expected):
    topic.write({path: "# changed"})
    assert running(topic) == expected
    topic.commit()
    assert running(topic) == running(topic, CI="true") == expected


@pytest.mark.parametrize("name", ["pyproject.toml", "noxfile.py"])
def test_a_change_to_the_settings_runs_everything(topic, name):
    topic.write({name: topic.read(name) + "\n# changed"}).commit()
    assert running(topic) == ALL


def test_a_file_that_moves_away_and_a_submodule_count(topic):
    topic.git("mv", "src/calc/__init__.py", "docs/calc.txt")
    base = topic.commit()
    assert running(topic) == ALL
    topic.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor/lib")
    topic.git("commit", "--quiet", "--message=A submodule")
    topic.git("config", "diff.ignoreSubmodules", "all")
    assert on_github(topic, "push", before=base) == {"code", "most"}


def test_each_event_is_compared_with_its_own_base(topic):
    main, ahead = topic.git("rev-parse", "main"), topic.write({"src/a.txt": ""}).commit()
    topic.write({"README.md": "changed"}).commit()
    assert on_github(topic, "push", before=ahead) == set()
    assert on_github(topic, "pull_request", pull_request={"base": {"sha": main, "ref": "main"}}) == {"code", "most"}
    assert on_github(topic, "pull_request", pull_request={"base": {"sha": ahead, "ref": "release/1"}}) == set()
    assert running(topic, NOX_STAGES_EVENT="push", NOX_STAGES_BASE=ahead) == set()
    # The entry ahead of it in the queue may be merged on this one's check.
    assert on_github(topic, "merge_group", merge_group={"base_sha": ahead, "base_ref": "refs/heads/main"}) == {
        "code",
        "most",
    }


def test_when_the_change_is_not_known_everything_runs(topic, tmp_path, monkeypatch, capfd):
    main = topic.git("rev-parse", "main")
    assert running(topic) == ALL
    topic.write({"left-by-a-job.md": ""})
    assert running(topic, BUILD_BUILDID="7") == ALL
    assert "nothing has changed since main" in capfd.readouterr().err
    topic.commit()
    assert on_github(topic, "push", before=main) == set()
    for before in ("0" * 40, "1" * 40, "--output=x", None):
        assert on_github(topic, "push", before=before) == ALL
    assert on_github(topic, "push", before=main, ref="refs/tags/v1") == on_github(topic, "workflow_dispatch") == ALL
    assert on_github(topic, "pull_request", pull_request={"base": {"sha": main, "ref": "stacked"}}) == ALL
    shallow = Project(tmp_path / "shallow")
    shallow.git("clone", "--quiet", "--depth=1", topic.root.as_uri(), ".")
    assert on_github(shallow, "push", before=main) == ALL
    monkeypatch.setenv("PATH", "")
    assert running(topic) == ALL


def test_paths_start_at_the_projects_folder(here):
    here.make(FILES, SETTINGS.replace("vendor/lib/src", "../common"))
    top = Project(here.root.parent)
    top.commit()
    top.git("config", "diff.relative", "true")
    top.write({"src/a.py": ""})
    assert running(here) == {"most"}
    top.write({"common/a.txt": ""}).git("add", "common")
    assert running(here) == {"code", "most"}


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("install.conda = 'env.yml'", "env.yml"),
        ("container.build = 'Containerfile'", "Containerfile"),
        ("retries = 0", "requirements-test.txt"),
        ("retries = 0", "uv.lock"),
    ],
)
def test_what_a_stages_environment_is_built_from_counts(here, key, name):
    text = "dependencies: [python]\n" if name.endswith(".yml") else ""
    settings = f"[project]\nname = 'calc'\n[tool.nox-stages.stages.unit]\nci.paths = ['src']\n{key}\n"
    here.make({"pyproject.toml": settings, "tests/test_it.py": PASSING, name: text}).commit()
    here.git("checkout", "--quiet", "-b", "topic")
    here.write({"notes.txt": ""}).commit()
    assert running(here) == set()
    here.write({name: text + "# changed\n"}).commit()
    assert running(here) == {"unit"}


@pytest.mark.parametrize("name", ["requirements/base.txt", "conftest.py"])
def test_what_an_environment_or_pytest_is_set_up_from_counts(topic, name):
    files = {"requirements/ci.txt": "-r base.txt", "requirements/base.txt": "six", "conftest.py": ""}
    topic.make(files, SETTINGS + '    install.requirements = ["requirements/ci.txt"]')
    base = topic.commit()
    topic.write({name: "idna"}).commit()
    assert on_github(topic, "push", before=base) == ALL


def test_removing_pytests_settings_counts(topic):
    topic.make({"pytest.ini": "[pytest]"}, SETTINGS)
    base = topic.commit()
    (topic.root / "pytest.ini").unlink()
    topic.commit()
    assert on_github(topic, "push", before=base) == ALL
