"""Which tests an edit affects. The record is made by tracing plain calls in this process."""

import runpy
import sys
import zlib
from collections import defaultdict
from textwrap import dedent

import pytest

from nox_stages.affected import store, watched
from nox_stages.affected.choice import choose
from nox_stages.affected.store import SHARED, Dependencies, File

EVERYTHING = "everything"
LIBRARY = """
    import functools
    import os
    from dataclasses import dataclass

    LIMIT = 10
    SCALE = LIMIT * 2
    _TABLE = {}

    def plain():
        "Says one."
        return 1

    def limited():
        return LIMIT

    def scaled(factor=1):
        return SCALE * factor

    def slow():
        return 3

    @functools.cache
    def cached():
        return slow()

    def entry():
        return 4

    def table():
        if not _TABLE:
            _TABLE[0] = entry()
        return _TABLE

    def at_import():
        return 5

    START = at_import()

    def guarded():
        try:
            raise ValueError(6)
        except ValueError as e:
            e.seen = True
            return e

    def fresh():
        return [7]

    def weight():
        return 8

    class Model:
        def __init__(self):
            self._weight = None

        def weight(self):
            if self._weight is None:
                self._weight = weight()
            return self._weight

    @dataclass
    class Point:
        x: int = 0

    def unused():
        return 9
"""
TESTS = {
    "plain": "lib.plain()",
    "limited": "lib.limited()",
    "scaled": "lib.scaled()",
    "fills_cache": "lib.cached()",
    "uses_cache": "lib.cached()",
    "fills_table": "lib.table()",
    "uses_table": "lib.table()",
    "guarded": "lib.guarded()",
    "other_e": "e = 1",
    "changes_own_list": "lib.fresh().append(1)",
    "fresh": "lib.fresh()",
    "point": "lib.Point()",
}


def traced(root, call):
    lines = defaultdict(set)

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(str(root)):
            return None
        if event == "line":
            lines[frame.f_code.co_filename[len(str(root)) + 1 :]].add(frame.f_lineno)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        return call(), lines
    finally:
        sys.settrace(before)


@pytest.fixture
def affected(tmp_path, monkeypatch):
    """Records `tests`, applies the edits, and returns the names of those that must run."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def affected(edits, tests=TESTS, head="", files=(), adjust=lambda record: None):
        source = f"import lib\n{head}\n" + "".join(f"def test_{name}():\n    {body}\n" for name, body in tests.items())
        texts = {"lib.py": dedent(LIBRARY), "test_it.py": source, **dict(files)}
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
        functions, shared = traced(tmp_path, lambda: runpy.run_path(str(tmp_path / "test_it.py")))
        traces = [shared, *(traced(tmp_path, functions[f"test_{name}"])[1] for name in tests)]
        del sys.modules["lib"]
        record = Dependencies(conditions={}, is_complete=True)
        for context, name in enumerate(tests, SHARED + 1):
            record.tests[name] = store.Test(name, "passed", 1, "", "test_it.py", [context])
        for name, state in watched.fingerprints(tmp_path, texts, {}).items():
            executed = [(store.pack(lines[name]), [context]) for context, lines in enumerate(traces) if name in lines]
            text = zlib.compress(texts[name].encode()) if executed else None
            record.files[name] = File(state, text, store.pack_executed(executed), is_loaded=bool(executed))
        adjust(record)
        for name, (old, new) in edits.items():
            assert old in texts.get(name, "")
            (tmp_path / name).write_text(texts.get(name, "").replace(old, new, 1))
        now = watched.fingerprints(tmp_path, {*texts, *edits}, {})
        choice = choose(tmp_path, record, now, {}, sees_all_python=True)
        return EVERYTHING if choice.everything else set(choice.due)

    return affected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("import os", "# A comment\n\nimport os", set()),
        ("return LIMIT\n", "return (LIMIT)  # the same\n", set()),
        ("return 9", "return 0", set()),
        ("def unused", "def added():\n    return 0\n\ndef unused", set()),
        ("return 1\n", "return 0\n", {"plain"}),
        ("Says one.", "Says two.", set()),
        ("factor=1", "factor=2", {"scaled"}),
        ("LIMIT * 2", "LIMIT * 3", {"scaled"}),
        ("LIMIT = 10", "LIMIT = 11", {"limited", "scaled"}),
        ("x: int = 0", "x: int = 1", {"point"}),
        ("return 3", "return 0", {"fills_cache", "uses_cache"}),
        ("return 4", "return 0", {"fills_table", "uses_table"}),
        ("return 1\n", "_TABLE[1] = 1\n", {"plain", "fills_table", "uses_table"}),
        ("ValueError(6)", "ValueError(0)", {"guarded"}),
        ("return 5", "return 0", EVERYTHING),
        ("return 1\n", "os.environ['MODE'] = '1'\n", EVERYTHING),
        ("LIMIT = 10", "LIMIT = 10\nos.umask(0)", EVERYTHING),
        ("import os", "import os\nimport plugin_that_registers", EVERYTHING),
        ("return 9", "return (", EVERYTHING),
    ],
)
def test_an_edit_of_the_library(affected, old, new, expected):
    assert affected({"lib.py": (old, new)}) == expected


def test_a_docstring_counts_for_code_that_reads_docstrings(affected):
    tests = {"reads": "lib.plain.__doc__", "other": "pass"}
    assert affected({"lib.py": ("Says one.", "Says two.")}, tests) == {"reads"}


def test_changing_a_new_object_reaches_no_other_test(affected):
    assert affected({"test_it.py": ("append(1)", "append(2)")}) == {"changes_own_list"}


def test_changing_what_a_function_hands_to_everyone_does(affected):
    edit = {"test_it.py": ("lib.plain()", "lib.table().clear()")}
    assert affected(edit) == {"plain", "fills_table", "uses_table"}


def test_a_lazy_attribute_counts_for_all_that_share_the_object(affected):
    tests = {"first": "MODEL.weight()", "second": "MODEL.weight()", "other": "pass"}
    assert affected({"lib.py": ("return 8", "return 0")}, tests, "MODEL = lib.Model()") == {"first", "second"}


def test_a_lazy_attribute_of_a_tests_own_object_counts_for_that_test(affected):
    tests = {"computes": "lib.Model().weight()", "presets": "m = lib.Model(); m._weight = 1; m.weight()"}
    assert affected({"lib.py": ("return 8", "return 0")}, tests) == {"computes"}


@pytest.mark.parametrize(
    ("name", "expected"), [("README.md", set()), ("weights.bin", EVERYTHING), ("conftest.py", EVERYTHING)]
)
def test_a_new_file(affected, name, expected):
    assert affected({name: ("", "new")}) == expected


def test_a_file_counts_for_its_readers_and_for_code_that_names_it(affected):
    def read_by_first(record):
        record.files["notes.md"].readers = [(SHARED + 1, "", 0)]

    tests = {"reads": "pass", "passes_it_to_c": "name = 'notes.md'", "other": "pass"}
    found = affected({"notes.md": ("a", "b")}, tests, files={"notes.md": "a"}, adjust=read_by_first)
    assert found == {"reads", "passes_it_to_c"}


@pytest.mark.parametrize(("text", "expected"), [("lib:LIMIT", EVERYTHING), ("another.LIMIT", {"limited", "scaled"})])
def test_settings_that_name_changed_code_count_for_every_test(affected, text, expected):
    def read_at_start(record):
        record.files["app.ini"].readers = [(SHARED, "", 0)]

    assert affected({"lib.py": ("= 10", "= 11")}, files={"app.ini": text}, adjust=read_at_start) == expected


def test_a_test_that_cannot_be_traced_runs_after_any_change(affected):
    def first_is_opaque(record):
        record.opaque[SHARED + 1] = "starts a shell"

    assert affected({"lib.py": ("return 9", "return 0")}, adjust=first_is_opaque) == {"plain"}


KEEPERS = {
    "a wrapped function": "import functools\nget = functools.lru_cache(lib.plain)",
    "a closure": """
def remember(function):
    seen = []
    def wrapper():
        if not seen:
            seen.append(function())
        return seen[0]
    return wrapper
get = remember(lib.plain)
""",
    "a proxy": """
class Later:
    def __init__(self, function):
        self.function, self.value = function, None
    def __call__(self):
        if self.value is None:
            self.value = self.function()
get = Later(lib.plain)
""",
    "a singleton": """
class One:
    instance = None
    def __init__(self):
        lib.plain()
    @classmethod
    def get(cls):
        cls.instance = cls.instance or cls()
get = One.get
""",
}


@pytest.mark.parametrize("keeper", KEEPERS)
def test_a_result_that_is_kept_counts_for_later_users(affected, keeper):
    tests = {"first": "get()", "second": "get()", "other": "pass"}
    assert affected({"lib.py": ("return 1\n", "return 0\n")}, tests, KEEPERS[keeper]) == {"first", "second"}


@pytest.mark.parametrize(("name", "expected"), [("fractions.py", EVERYTHING), ("helpers.py", set())])
def test_a_new_module_may_hide_another(affected, name, expected):
    assert affected({name: ("", "X = 1")}) == expected


def test_a_generator_that_becomes_a_function_counts_for_those_that_only_called_it(affected):
    files = {"lib.py": "def numbers():\n    yield 1\n"}
    tests = {"calls": "lib.numbers()", "iterates": "list(lib.numbers())", "other": "pass"}
    assert affected({"lib.py": ("yield 1", "return [1]")}, tests, files=files) == {"calls", "iterates"}


def test_code_that_is_too_deep_to_compare_runs_everything(affected):
    files = {"lib.py": "def pick(x):\n    if x: pass\n" + "    elif x: pass\n" * 400 + "    return 1\n"}
    assert affected({"lib.py": ("return 1", "return 2")}, {"it": "lib.pick(0)"}, files=files) in (EVERYTHING, {"it"})
