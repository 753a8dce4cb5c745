"""Compares two texts of a Python file in two parts: the body of each function, and all the rest."""

import ast
import warnings
from collections.abc import Iterator, Sequence
from importlib.util import decode_source
from typing import NamedTuple

_Definition = ast.FunctionDef | ast.AsyncFunctionDef


class _Function(NamedTuple):
    name: str
    first_line: int  # that of its code object, which is its first decorator's
    lines: range  # of its body
    body: list[ast.stmt]
    docstring: str | None

    def is_used_in(self, lines: Sequence[int]) -> bool:
        return any(abs(line) in self.lines or line == -self.first_line for line in lines)


def _first_line(node: ast.stmt) -> int:
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return decorators[0].lineno if decorators else node.lineno


def _outermost_functions(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, _Definition]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Definition):
            yield prefix + child.name, child
        elif not isinstance(child, ast.expr):
            yield from _outermost_functions(
                child, f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix
            )


def _is_generator(body: list[ast.stmt]) -> bool:
    pending: list[ast.AST] = list(body)
    for node in pending:
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return True
        if not isinstance(node, _Definition | ast.Lambda):
            pending += ast.iter_child_nodes(node)
    return False


def _dump(nodes: Sequence[ast.AST]) -> list[str]:
    return [ast.dump(node) for node in nodes]


class _Outline:
    def __init__(self, source: bytes) -> None:
        text = decode_source(source)
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # as the tests may have it
            self.rest = ast.parse(text)
            compile(self.rest, "", "exec", dont_inherit=True)  # only the compiler finds some errors
        self.lines = text.split("\n")
        # The lines that share the module's first line as that of their code object, in arcs.
        first = self.rest.body[0] if self.rest.body else None
        is_at_top = isinstance(first, _Definition | ast.ClassDef) and _first_line(first) == 1
        self.inside_first = range(first.lineno + 1, (first.end_lineno or 0) + 1) if first and is_at_top else range(0)
        self.functions: list[_Function] = []
        for name, node in list(_outermost_functions(self.rest)):
            self._cut_out(name, node)

    def _cut_out(self, name: str, node: _Definition) -> None:
        """A body whose running leaves no line of its own behind stays with the rest."""
        docstring = ast.get_docstring(node, clean=False)
        body = node.body if docstring is None else node.body[1:]
        if not body or self.lines[body[0].lineno - 1].encode()[: body[0].col_offset].strip():
            return
        lines = range(_first_line(body[0]), (node.end_lineno or 0) + 1)
        self.functions.append(_Function(name, _first_line(node), lines, body, docstring))
        # A generator can be called without running, so whether it is one belongs to the rest.
        node.body = [ast.Continue() if _is_generator(body) else ast.Pass()]


def _pair_lines(old: Sequence[ast.AST], new: Sequence[ast.AST]) -> dict[int, int]:
    """Where each line of equal code is now. Empty if the code is spread differently over lines."""
    pairs = set()
    for old_top, new_top in zip(old, new, strict=True):
        for before, after in zip(ast.walk(old_top), ast.walk(new_top), strict=True):
            # A statement may end with the body of a function.
            for end in ("lineno", "end_lineno") if isinstance(before, ast.expr) else ("lineno",):
                if getattr(before, end, None):
                    pairs.add((getattr(before, end), getattr(after, end)))
    moved = dict(pairs)
    return moved if len(pairs) == len(moved) == len(set(moved.values())) else {}


class Edit:
    """A change that leaves all outside the functions' bodies and docstrings as it is. See `compare`."""

    def __init__(self, old: _Outline, new: _Outline) -> None:
        self._inside_first = old.inside_first
        self._moved = _pair_lines([old.rest], [new.rest])
        self.bodies: list[_Function] = []  # those that have changed, as they were
        self.docstrings: list[_Function] = []
        for before, after in zip(old.functions, new.functions, strict=True):
            if before.docstring != after.docstring:
                self.docstrings.append(before)
            old_text = old.lines[before.lines.start - 1 : before.lines.stop - 1]
            if old_text == new.lines[after.lines.start - 1 : after.lines.stop - 1]:
                self._moved.update(zip(before.lines, after.lines, strict=True))
            elif _dump(before.body) == _dump(after.body):
                self._moved |= _pair_lines(before.body, after.body)
            else:
                self.bodies.append(before)

    def move_lines(self, lines: Sequence[int]) -> list[int]:
        """Without those that have changed."""
        moved = self._moved
        return [moved[line] if line > 0 else -moved[-line] for line in lines if abs(line) in moved]

    def move_arcs(self, ends: Sequence[int]) -> list[int] | None:
        """None if one has changed. A negative end is the first line of the code that the arc enters or leaves."""
        moved = []
        for start, end in zip(ends[::2], ends[1::2], strict=True):
            for line, other in ((start, end), (end, start)):
                is_module = line == -1 and other not in self._inside_first
                moved += [-1] if is_module else self.move_lines([line])
        return moved if len(moved) == len(ends) else None


def compare(old: bytes, new: bytes) -> Edit | None:
    """None if something outside the functions has changed, or a text is no valid Python."""
    try:
        before, after = _Outline(old), _Outline(new)
        same_functions = [item.name for item in before.functions] == [item.name for item in after.functions]
        return Edit(before, after) if same_functions and ast.dump(before.rest) == ast.dump(after.rest) else None
    except (SyntaxError, ValueError, Warning, RecursionError, MemoryError):
        return None
