"""Which tests belong to which stage."""

import os
from collections.abc import Sequence
from glob import glob
from pathlib import Path

from nox_stages.project import data_folders, pytest_config, tree
from nox_stages.project.project import RESULTS, Project
from nox_stages.project.pytest_config import PytestConfig
from nox_stages.settings.load import DEFAULT_STAGES
from nox_stages.settings.model import Stage
from nox_stages.settings.settings import Row
from nox_stages.util import files
from nox_stages.util.arguments import option_values
from nox_stages_agent.protocol.job import StageTests


def _default_folders(project: Project, name: str) -> list[str]:
    return [path for path in (f"tests/{name}", f"test/{name}") if (project.root / path).is_dir()]


def _contains(outer: str, inner: str) -> bool:
    outer, inner = (os.path.abspath(path.partition("::")[0]) for path in (outer, inner))
    return Path(inner).is_relative_to(outer)


def own_tests(project: Project, row: Row) -> StageTests | None:
    """What a stage selects; None where e2e or distributed has nothing to select."""
    name, stage = row.name, row.stage
    if stage.tests or stage.source:
        return StageTests(list(stage.tests or ()), stage.marker)
    if name != "unit" and (folders := _default_folders(project, name)):
        return StageTests(folders, stage.marker)
    if name in DEFAULT_STAGES[1:] and "marker" not in row.written:
        return None
    return StageTests([], stage.marker)


def command_texts(project: Project, row: Row) -> list[str]:
    """A stage's commands, and the scripts or Makefile that they run."""
    stage = row.stage
    args = [*(stage.command or ()), *(arg for script in stage.scripts.values() for arg in script.command)]
    texts = [" ".join(args)]
    for word in texts[0].split():
        script = project.root / stage.cwd / ("Makefile" if word == "make" else word)
        if os.path.isfile(script) and script.stat().st_size < files.MEGABYTE:
            texts.append(files.read_text(script, errors="replace"))
    return texts


def _is_named_by_command(project: Project, row: Row, folder: str) -> bool:
    cwd = row.stage.cwd
    spellings = (folder, folder.replace("/", "."), Path(os.path.relpath(folder, cwd)).as_posix())
    return any(spelling in text for text in (cwd, *command_texts(project, row)) for spelling in spellings)


def marker_of(stage: Stage, addopts: Sequence[str] = ()) -> str:
    """The value of pytest's `-m`, which is the last that it is given."""
    args = [*addopts, *(["-m", stage.marker] if stage.marker else []), *stage.pytest_args]
    if command := stage.command:
        args = [*addopts, *command[command.index("pytest") :]] if "pytest" in command else []
    return ["", *option_values(args, "-m")][-1]


def claimed_by_others(project: Project, row: Row) -> list[StageTests]:
    """What e2e and distributed take away from `unit`, and from a stage that selects nothing of its own."""
    name, stage, own = row.name, row.stage, own_tests(project, row)
    if own is None or stage.source or (name != "unit" and (own.paths or "marker" in row.written)):
        return []
    claimed = []
    for other in (other for other_name in DEFAULT_STAGES[1:] for other in project.settings.distinct_rows(other_name)):
        tests = own_tests(project, other)
        if tests is None or other.stage.source:
            continue
        if other.stage.runs_commands:
            claimed += [StageTests([path], None) for path in tests.paths if _is_named_by_command(project, other, path)]
            continue
        if not tests.paths:  # it collects only `testpaths`, and this stage may name more
            where = testpaths(project, other) if own.paths else ["."]
            claimed += [tests] if "." in where else [StageTests([path], tests.marker) for path in where]
        for path in tests.paths:
            named_by_both = "::" not in path and any(_contains(path, ours) for ours in own.paths)
            # The default folder is excluded whole: merely importing a rank's test can wait for its peers.
            is_default = os.path.normpath(path) in map(os.path.normpath, _default_folders(project, other.name))
            if tests.marker and (named_by_both or not is_default):
                claimed.append(StageTests([path], tests.marker))
            elif not named_by_both:
                claimed.append(StageTests([path], None))
    return list({repr(tests): tests for tests in claimed}.values())


def _paths_claimed_by_others(project: Project, row: Row) -> list[str]:
    return [path for tests in claimed_by_others(project, row) if tests.marker is None for path in tests.paths]


def pytest_settings(project: Project, row: Row, more_args: Sequence[str] = ()) -> PytestConfig:
    stage, tests = row.stage, own_tests(project, row)
    if stage.runs_commands or stage.source or tests is None:
        return pytest_config.read(project.root, [], [])
    return pytest_config.read(project.root, tests.paths, [*stage.pytest_args, *more_args], stage.cwd)


def testpaths(project: Project, row: Row) -> list[str]:
    """Where pytest looks when it is given no path."""
    if row.stage.cwd != ".":
        return [row.stage.cwd]
    patterns = pytest_settings(project, row).testpaths
    return [path for pattern in patterns for path in glob(pattern, root_dir=project.root, recursive=True)] or ["."]


def never_collected(project: Project) -> list[Path]:
    return [project.noxfile, project.nox_folder, project.root / RESULTS]


def _has_doctests(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < files.MEGABYTE and b">>> " in path.read_bytes()


def _may_contain_tests(path: Path, config: PytestConfig, args: Sequence[str]) -> bool:
    if path.suffix == ".ipynb":
        return any(arg.startswith(("--nbval", "--nbmake")) for arg in args)
    if path.name == "conftest.py" and path.is_file():
        collects = "def pytest_collect_file" in files.read_text(path, errors="replace")
        return collects and any(
            entry.is_file() and entry.suffix not in (".py", ".pyc") for entry in path.parent.rglob("*")
        )
    if patterns := list(filter(path.match, (pattern for pattern in config.python_files if Path(pattern).parts))):
        # A name such as `test_*.py` is meant for tests, even while the file is empty. `*_test.py` may be a helper's.
        if not all(pattern.startswith("*") for pattern in patterns):
            return True
        from nox_stages.project.helper_modules import is_helper

        if not is_helper(path, config):
            return True
    # pytest takes test*.txt for doctests, and most are lists of requirements.
    is_read = path.match("test*.txt") or any(arg.startswith(("--doctest", "--xdoctest")) for arg in args)
    return is_read and _has_doctests(path)


def has_tests(project: Project, name: str) -> bool:
    """Whether a stage has anything to run, judged without importing anything, since `nox -l` cannot wait for pytest."""
    return any(_has_tests(project, row) for row in project.settings.distinct_rows(name))


def _has_tests(project: Project, row: Row) -> bool:
    name, stage = row.name, row.stage
    if stage.runs_commands or stage.source or stage.tests or name not in DEFAULT_STAGES:
        return True
    tests = own_tests(project, row)
    if tests is None:
        return False
    if stage.default or (name != "unit" and not tests.paths):
        return True
    config = pytest_settings(project, row)
    args = (*config.addopts, *stage.pytest_args)
    if name == "unit" and "--pyargs" in args:
        return True
    claimed = _paths_claimed_by_others(project, row)
    roots = [
        root for root in tests.paths or testpaths(project, row) if not any(_contains(path, root) for path in claimed)
    ]
    skipped = data_folders.without_code(project).union(Path(path).as_posix() for path in claimed)
    found = (path for root in roots for path in tree.walk(project.root, root, skipped, through_links=True))
    is_named = any(
        (project.root / root).is_file() or not _contains(str(project.root), str(project.root / root)) for root in roots
    )

    def counts(path: str) -> bool:
        # In a stage's own folder, these can only be meant for a plugin, such as Tavern.
        is_for_plugin = name != "unit" and Path(path).match("test[_-]*.y*ml")
        return is_for_plugin or _may_contain_tests(project.root / path, config, args)

    return is_named or any(map(counts, found))


def stages_with_tests(project: Project) -> list[str]:
    """With no tests anywhere, this is `unit`, so that the run fails rather than does nothing."""
    return [name for name in project.settings.stages if has_tests(project, name)] or ["unit"]


def default_stages(project: Project) -> list[str]:
    """Those that bare `nox` runs."""
    with_tests, chosen = stages_with_tests(project), []
    for name in project.settings.stages:
        defaults = {row.stage.default for row in project.settings.distinct_rows(name)}
        if True in defaults or (None in defaults and name in with_tests):
            chosen.append(name)
    return chosen


def stages_containing(project: Project, path: str) -> list[str]:
    """The stages whose tests may be at or below a path or test id."""
    return list(dict.fromkeys(row.name for row in rows_containing(project, path)))


def rows_containing(project: Project, path: str) -> list[Row]:
    return [row for row in project.settings.distinct_rows() if may_contain(project, row, path)]


def may_contain(project: Project, row: Row, path: str) -> bool:
    """Whether a variant may have tests at or below a path or test id."""
    stage, tests = row.stage, own_tests(project, row)
    if tests is None or stage.runs_commands or stage.source:
        return False
    left_out = [*stage.ignore, *_paths_claimed_by_others(project, row)]
    overlaps = any(_contains(root, path) or _contains(path, root) for root in tests.paths or testpaths(project, row))
    return overlaps and not any("::" not in ignored and _contains(ignored, path) for ignored in left_out)
