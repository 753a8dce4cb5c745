"""Our merge gives what coverage.py's own does."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from coverage import CoverageData
from hypothesis import given, settings
from hypothesis import strategies as st

from nox_stages.coverage_data.union import Damaged, Union

NAMES = st.sampled_from(["a.py", "b/c.py", "dé f.py", "page.html"])
CONTEXTS = st.sampled_from(["", "test_a", "test_a|run", "test_%"])
LINES = st.integers(0, 70) | st.just(5000)
ENDS = st.integers(-70, 70) | st.sampled_from([-5000, 5000])
ARCS = st.tuples(ENDS, ENDS).filter(lambda arc: max(arc) > 0)  # one that touches no line has no context


def processes(points):
    return st.lists(st.dictionaries(CONTEXTS, st.dictionaries(NAMES, st.sets(points))), min_size=1, max_size=4)


def save(path, contexts, branch):
    with closing(CoverageData(path)) as data:
        add = data.add_arcs if branch else data.add_lines
        add({})
        for context, points in contexts.items():
            data.set_context(context)
            add(points)
            data.touch_files(points)
        if "page.html" in data.measured_files():
            data.add_file_tracers({"page.html": "templates.Plugin"})
    return path


def facts(path):
    with closing(CoverageData(path)) as data:
        data.read()
        found = {name: data.file_tracer(name) for name in data.measured_files()}
        for context in data.measured_contexts():
            data.set_query_context(context)
            for name in data.measured_files():
                if points := data.arcs(name) if data.has_arcs() else data.lines(name):
                    found[name, context] = set(points)
        return found


def merged(paths, target):
    ours = Union()
    for path in paths:
        ours.add(path)
    renamed = Union()
    renamed.absorb(ours, str)
    renamed.write(target)
    return facts(target)


@pytest.mark.parametrize("branch", [False, True])
@settings(max_examples=30)
@given(st.data())
def test_equals_coverage_combine(branch, drawn):
    measured = drawn.draw(processes(ARCS if branch else LINES))
    with tempfile.TemporaryDirectory() as folder:
        paths = [save(Path(folder, f"{number}.db"), one, branch) for number, one in enumerate(measured)]
        before = [path.read_bytes() for path in paths]
        ours = merged(paths, Path(folder, "ours.db"))
        assert [path.read_bytes() for path in paths] == before
        with closing(CoverageData(Path(folder, "theirs.db"))) as theirs:
            for path in paths:
                with closing(CoverageData(path)) as one:
                    one.read()
                    theirs.update(one)
        assert ours == facts(Path(folder, "theirs.db"))


def test_branches_and_lines_make_lines(tmp_path):
    arcs = save(tmp_path / "arcs ?#%.db", {"": {"a.py": {(-1, 2), (2, 4), (4, -1)}}}, branch=True)
    lines = save(tmp_path / "lines.db", {"": {"a.py": {3}}}, branch=False)
    assert merged([arcs, lines], tmp_path / "all.db") == {"a.py": "", ("a.py", ""): {2, 3, 4}}


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_file_cut_short_is_damaged(tmp_path, share):
    path = save(tmp_path / "data.db", {"": {f"{number}.py": {1} for number in range(500)}}, branch=False)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(Damaged):
        Union().add(path)


def test_schema_that_coverage_cannot_read_either(tmp_path):
    path = save(tmp_path / "data.db", {"": {"a.py": {1}}}, branch=False)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("update coverage_schema set version = 999")
    with pytest.raises(Damaged, match="upgrade coverage"):
        Union().add(path)
