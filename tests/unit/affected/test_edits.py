"""Which part of a Python file an edit changes, and where its lines go."""

import sys
from textwrap import dedent

import pytest

from nox_stages.affected import edits

SOURCE = dedent('''\
    def first(x):
        if x:
            return 1

    LIMIT = 3

    class Model:
        """A model."""

        @staticmethod
        def step(size=1):
            """One step."""
            def inner():
                return size
            return inner()

    def short(): return 1

    def stub():
        """Nothing yet."""
''')


def compare(old, new):
    assert old in SOURCE
    return edits.compare(SOURCE.encode(), SOURCE.replace(old, new, 1).encode())


@pytest.mark.parametrize(
    ("old", "new", "bodies", "docstrings"),
    [
        ("LIMIT", "# A comment\nLIMIT", [], []),
        ("return 1\n", "return (1)  # the same\n", [], []),
        ("return 1\n", "return 2\n", ["first"], []),
        ("return size", "size.check()\n            return size", ["Model.step"], []),
        ("One step.", "One step,\n        or two.", [], ["Model.step"]),
    ],
)
def test_an_edit_inside_functions(old, new, bodies, docstrings):
    edit = compare(old, new)
    assert [function.name for function in edit.bodies] == bodies
    assert [function.name for function in edit.docstrings] == docstrings


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 3", "LIMIT = 4"),
        ("size=1", "size=2"),
        ("@staticmethod", "@classmethod"),
        ("A model.", "The model."),
        ("LIMIT = 3", "LIMIT = 3\ndef new():\n    pass"),
        ("return 1\n", "yield 1\n"),  # calling it no longer runs its body
        ("def short(): return 1", "def short(): return 2"),  # its line also runs at the import
        ('"""Nothing yet."""', "return 1"),  # a call of it ran no line
        ("return 1\n", "return (\n"),
        ("return 1\n", "nonlocal y\n"),  # only the compiler refuses it
        ("return 1\n", "return x is 1\n"),  # the compiler warns, which may be an error in the tests
    ],
)
def test_an_edit_that_counts_for_the_whole_file(old, new):
    assert compare(old, new) is None


def test_a_function_is_used_by_running_a_line_or_reading_a_code_object():
    [step] = compare("return inner()", "return 0").bodies
    assert step.is_used_in([15]) and step.is_used_in([-10]) and step.is_used_in([-13])
    assert not step.is_used_in([10, 11]), "these lines run when the class is made"


def arcs_of(text):
    """As coverage.py's tracer gives them."""
    arcs, last = set(), {}

    def trace(frame, event, _):
        entry = -frame.f_code.co_firstlineno
        line = entry if event in ("call", "return") else frame.f_lineno
        if event != "call":
            arcs.add((last[frame], line))
        last[frame] = line
        return trace

    code, names, before = compile(text, "m.py", "exec"), {}, sys.gettrace()
    sys.settrace(trace)
    try:
        exec(code, names)
        names["first"](0), names["first"](1), names["Model"].step()
    finally:
        sys.settrace(before)
    return arcs


@pytest.mark.parametrize("line", range(SOURCE.count("\n")))
def test_arcs_follow_a_comment_to_where_python_reports_them(line):
    lines = SOURCE.splitlines(keepends=True)
    new = "".join([*lines[:line], "# one\n# two\n", *lines[line:]])
    ends = edits.compare(SOURCE.encode(), new.encode()).move_arcs([end for arc in arcs_of(SOURCE) for end in arc])
    assert set(zip(ends[::2], ends[1::2], strict=True)) == arcs_of(new)


def test_code_that_is_spread_over_other_lines_cannot_be_followed():
    edit = compare("if x:\n        return 1", "if x: return 1")
    assert not edit.bodies and edit.move_lines([2, 3, 5]) == [4] and edit.move_arcs([2, 3]) is None
