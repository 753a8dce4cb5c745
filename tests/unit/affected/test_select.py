"""Selecting and learning on real files, with the processes' logs made up from a table of what each test uses."""

import ast
import os
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nox_stages.affected import changes, learn, select
from nox_stages.affected.baseline import Baseline
from nox_stages.affected.evidence import Evidence
from nox_stages.affected.uses import Use
from nox_stages.plan.wanted import Selection
from nox_stages.project.contents import Contents, Scanner
from nox_stages.results import record
from nox_stages_agent.protocol.identity import file_of, key_of, key_of_unit
from nox_stages_agent.redact import Redactor

LIB = "LIMIT = 0\n\n" + "".join(f"def {name}():\n    return 0\n\n" for name in "fghu")
# A name of one letter is a function of lib.py, which every test file imports. Nothing is seen to use `u`.
USES = {"test_a.py::one": ["f"], "test_a.py::two": ["g", "a.json"], "test_b.py::one": ["g"], "test_c.py::one": []}
UNITS = [["test_a.py::one", "test_a.py::two"], ["test_b.py::one"], ["test_c.py::one"]]
ALL = set(USES)


class Stage:
    """With a process for each file."""

    def __init__(self, root):
        self.root, self.evidence = root, Evidence(inputs={})
        self.uses, self.blind, self.writes = dict(USES), set(), {}
        self.project = SimpleNamespace(root=root, work_dir=root / ".nox")
        self.scanner = Scanner(self.project)
        self.write({"lib.py": LIB, "a.json": "0", "kernel.cu": "0", "README.md": "0", "unused.py": "X = 0\n"})
        self.write({"consts.py": "N = 0\n", "test_a.py": "import lib\n", "test_b.py": "import lib\n"})
        self.write({"test_c.py": "import lib\nfrom consts import (\n    N,\n)\n"})

    def write(self, files):
        for name, text in files.items():
            (self.root / name).write_text(text)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        self.write({name: text.replace(old, new, 1)})

    def contents(self):
        own = self.scanner.digests(path.name for path in self.root.iterdir() if path.is_file())
        return Contents(own, {}, frozenset(self.scanner.touched))

    def changes(self):
        return changes.since(self.evidence, self.root, self.scanner, self.contents())

    def chosen(self, kind):
        selection = select.select(Selection(kind=kind), self.evidence, self.changes())
        if kind == "quick":
            return {test for test in USES if key_of(test) not in selection.unlikely}
        return {test for unit in UNITS if key_of_unit(unit) not in selection.reusable for test in unit}

    def _use_of(self, test, statements):
        use = Use()
        use.lines[file_of(test)].add(1)
        for name in self.uses[test]:
            if name in statements:
                use.lines["lib.py"].update(node.lineno for node in statements[name].body)
            elif name[0] == "&":  # its code object is read
                use.lines["lib.py"].add(-statements[name[1:]].lineno)
            else:
                use.paths["loaded" if name.endswith(".so") else "read"].add(name)
        return use

    def run(self, tests=ALL, failing=(), meanwhile=lambda: None):
        self.scanner = Scanner(self.project)
        before, began = self.changes(), max(path.lstat().st_mtime_ns for path in self.root.iterdir())
        module = ast.parse((self.root / "lib.py").read_text()).body
        statements = {getattr(node, "name", "LIMIT"): node for node in module}
        processes, ran = [], {}
        for unit in filter(None, ([test for test in unit if test in tests] for unit in UNITS)):
            use = Use()
            use.lines["lib.py"].update(node.lineno for node in module)
            if "test_c.py::one" in unit:
                use.lines["consts.py"].add(1)
            for test in unit:
                result = record.TestResult(id=test, outcome="failed" if test in failing else "passed", duration=1)
                ran[key_of(test)] = learn.TestRun(result, self._use_of(test, statements), file_of(test), "")
                use.add(ran[key_of(test)].use)
                use.paths["written"].update(self.writes.get(test, ()))
                self.write({name: str(self.evidence.next_user) for name in self.writes.get(test, ())})
            results = [ran[key_of(test)].result for test in unit]
            blind_spot = "a test starts sh" if self.blind.intersection(unit) else ""
            processes.append(learn.ProcessRun(key_of_unit(unit), results, use, blind_spot=blind_spot))
        meanwhile()
        run = SimpleNamespace(tests=[test.result for test in ran.values()], problems=())
        known = learn.with_run(learn.carried_over(self.evidence, before), processes, ran, {"."})
        written = {name for process in processes for name in learn.outputs_of(process.use)}
        baseline = Baseline(self.root, self.scanner, Redactor(["hunter2-token"]), began)
        self.evidence = baseline.renew(learn.with_failures(known, run), before.digests, self.contents(), written)
        return self


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


A, B, C = map(set, UNITS)


@pytest.mark.parametrize(
    ("name", "old", "new", "affected", "quick"),
    [
        ("lib.py", "LIMIT", "# A comment\nLIMIT", set(), set()),
        ("lib.py", "f():\n    return 0", "f():\n    return 1", A, {"test_a.py::one"}),
        ("lib.py", "g():\n    return 0", "g():\n    return 1", A | B, {"test_a.py::two", "test_b.py::one"}),
        ("lib.py", "u():\n    return 0", "u():\n    return 1", ALL, A | B),
        ("lib.py", "f():\n", 'f():\n    "Text."\n', ALL, {"test_a.py::one"}),
        ("lib.py", "LIMIT = 0", "LIMIT = 1", ALL, A | B),
        ("consts.py", "0", "1", C, C),
        ("a.json", "0", "1", A, {"test_a.py::two"}),
        ("kernel.cu", "0", "1", ALL, set()),
        ("README.md", "0", "1", set(), set()),
        ("unused.py", "0", "1", set(), set()),
    ],
)
def test_what_an_edit_chooses(stage, name, old, new, affected, quick):
    stage.run().edit(name, old, new)
    assert (stage.chosen("affected"), stage.chosen("quick")) == (affected, quick)


def test_a_file_that_comes_or_goes_counts_for_all_unless_it_is_a_new_test_file(stage):
    stage.run().write({"test_new.py": ""})
    assert stage.chosen("affected") == set()
    stage.write({"NOTES.md": ""})
    assert stage.chosen("affected") == ALL
    (stage.run().root / "README.md").unlink()
    assert (stage.chosen("affected"), stage.chosen("quick")) == (ALL, set())


def test_a_function_whose_code_object_was_read_counts_as_used(stage):
    stage.uses["test_c.py::one"] = ["&f"]
    stage.run().edit("lib.py", "f():\n    return 0", "f():\n    return 1")
    assert stage.chosen("affected") == A | C


def test_a_process_with_a_blind_spot_depends_on_every_file_but_documents(stage):
    stage.blind = C
    stage.run().write({"README.md": "1"})
    assert stage.chosen("affected") == set()
    stage.write({"unused.py": "X = 0  # a comment\n"})
    assert stage.chosen("affected") == C


def test_compiled_code_may_read_any_file_that_is_not_python(stage):
    stage.write({"ext.so": "0"})
    stage.uses["test_c.py::one"] = ["ext.so"]
    stage.run().edit("lib.py", "f():\n    return 0", "f():\n    return 1")
    assert stage.chosen("affected") == A
    stage.write({"a.json": "1"})
    assert stage.chosen("affected") == A | C
    stage.write({"ext.so": "1"})
    assert stage.chosen("quick") == ALL


def test_an_output_changes_nothing_but_its_reader_depends_on_all_that_its_writer_does(stage):
    stage.writes, stage.uses["test_c.py::one"] = {"test_a.py::one": ["model.pt"]}, ["model.pt"]
    assert stage.run().chosen("affected") == set()
    assert stage.run(A).chosen("affected") == C, "it has not read what was written since"
    stage.run(C)
    stage.edit("lib.py", "f():\n    return 0", "f():\n    return 1")
    assert stage.chosen("affected") == A | C


def test_an_edit_during_the_run_counts_even_if_it_is_undone_afterwards(stage):
    stage.run(meanwhile=lambda: stage.write({"a.json": "1"}))
    assert stage.chosen("affected") == A
    stage.write({"a.json": "0"})
    assert stage.chosen("affected") == A


def test_an_edit_that_is_undone_before_the_run_ends_counts(stage):
    stage.run(meanwhile=lambda: os.utime(stage.root / "a.json", ns=(0, 1)))
    assert stage.chosen("affected") == A


def test_the_mode_of_a_file_and_the_target_of_a_link_count(stage):
    (stage.run().root / "consts.py").chmod(0o755)
    assert stage.chosen("affected") == C
    stage.write({"v1.json": "0", "v2.json": "0"})
    link = stage.root / "a.json"
    for target in ("v1.json", "v2.json"):
        stage.run()
        link.unlink()
        link.symlink_to(target)
        assert stage.chosen("affected") == A


def test_no_text_with_a_secret_is_kept(stage):
    stage.write({"consts.py": "N = 'hunter2-token'\n"})
    files = stage.run().evidence.files
    assert files["consts.py"].text is None and files["lib.py"].text == LIB.encode()


EDITS = st.sampled_from([*"fghu", "LIMIT", "a.json", "comment", "reformat"])
RUNS = st.tuples(st.sampled_from(["affected", "quick"]), *[st.sets(st.sampled_from(sorted(USES)), max_size=2)] * 2)


@settings(max_examples=150)
@given(st.lists(EDITS | RUNS, max_size=12))
def test_whatever_happens_nothing_is_left_out_whose_code_has_changed_since_it_passed(steps):
    """Each run may be narrowed or interrupted, so that it leaves out some tests, and some may fail."""
    with tempfile.TemporaryDirectory() as folder:
        stage, versions = Stage(Path(folder)).run(), Counter()

        def state(tests, *also):
            return {name: versions[name] for name in [*also, *(name for test in tests for name in USES[test])]}

        passed_in = {test: state([test]) for test in USES}
        unit_passed_in = {unit[0]: state(unit, "LIMIT", "u") for unit in UNITS}
        for step in steps:
            if isinstance(step, str):
                _apply(stage, step, versions)
                continue
            kind, left_out, failing = step
            tests = stage.chosen(kind) - left_out
            stage.run(tests, failing)
            passed_in |= {test: None if test in failing else state([test]) for test in tests}
            for unit in UNITS:
                if tests.intersection(unit, failing):
                    unit_passed_in[unit[0]] = None
                elif tests.issuperset(unit):
                    unit_passed_in[unit[0]] = state(unit, "LIMIT", "u")
        assert all(passed_in[test] == state([test]) for test in ALL - stage.chosen("quick"))
        reused = [unit for unit in UNITS if not stage.chosen("affected").intersection(unit)]
        assert all(unit_passed_in[unit[0]] == state(unit, "LIMIT", "u") for unit in reused)
        assert not stage.run(stage.chosen("affected")).chosen("affected"), "one run settles everything"


def _apply(stage, edit, versions):
    versions[edit] += 1
    old, new = versions[edit] - 1, versions[edit]
    if edit == "a.json":
        stage.write({edit: str(new)})
    elif edit == "LIMIT":
        stage.edit("lib.py", f"LIMIT = {old}", f"LIMIT = {new}")
    elif edit == "comment":
        stage.edit("lib.py", "def g", "# A comment\ndef g")
    elif edit == "reformat":
        text = (stage.root / "lib.py").read_text()
        stage.write({"lib.py": text.replace("    pass\n    return", "    pass; return")})
    else:
        stage.edit("lib.py", f"def {edit}():\n", f"def {edit}():\n    pass\n")
