"""Cuts a Python file into units: the body of each function, and each statement that runs when it is imported."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.util import decode_source
from typing import Literal

Function = ast.FunctionDef | ast.AsyncFunctionDef
# A "header" is a `def` or `class` without its body, and a "guard" the head of an `if` or `try` around other units.
Kind = Literal["body", "header", "docstring", "guard", "statement"]
_TRY = (ast.Try, getattr(ast, "TryStar", ast.Try))
_WORD = re.compile(r"\w+")
_COMMENT_LINE = re.compile(r"(?m)^\s*#.*$")


class Unit:
    def __init__(
        self,
        outline: "Outline",
        kind: Kind,
        node: ast.AST,
        parts: Sequence[ast.AST],
        span: tuple[int, int],
        scope: "Scope",
    ) -> None:
        """`node` is the whole statement, and `parts` what this unit has of it."""
        self.outline, self.kind, self.node, self.parts = outline, kind, node, parts
        self.first, self.last = span
        self.classes, self.guards = scope
        self.name: str = getattr(node, "name", None) or ""

    @cached_property
    def key(self) -> str:
        """Equal for units that mean the same, wherever they stand and however they are laid out."""
        place = [*(one.name for one in self.classes), *(f"{branch} {ast.dump(test)}" for branch, test in self.guards)]
        return repr((self.kind, type(self.node).__name__, self.name, place, [ast.dump(part) for part in self.parts]))

    @property
    def path(self) -> tuple[str, ...]:
        return *(one.name for one in self.classes), self.name

    @cached_property
    def text(self) -> str:
        return _COMMENT_LINE.sub("", "\n".join(self.outline.lines[self.first - 1 : self.last]))

    @cached_property
    def words(self) -> frozenset[str]:
        """The names that it may refer to, also within strings."""
        if self.kind == "docstring":
            return frozenset()
        text = self.text if self.kind != "header" else " ".join(map(ast.unparse, self._evaluated_parts()))
        guards = () if self.kind == "body" else (ast.unparse(test) for _, test in self.guards)
        return frozenset(_WORD.findall(" ".join([text, *guards])))

    def _evaluated_parts(self) -> Sequence[ast.AST]:
        """A plain function's annotations have no effect on it. Its parameters may name pytest's fixtures."""
        node = self.node
        if not isinstance(node, Function) or node.decorator_list:
            return self.parts
        parameters = [
            ast.Name(one.arg) for one in (*node.args.args, *node.args.kwonlyargs) if node.name.startswith("test")
        ]
        return [*parameters, *node.args.defaults, *filter(None, node.args.kw_defaults)]

    @property
    def is_generator(self) -> bool:
        pending = list(self.parts)
        for node in pending:
            if isinstance(node, ast.Yield | ast.YieldFrom):
                return True
            pending += () if isinstance(node, Function | ast.Lambda) else ast.iter_child_nodes(node)
        return False

    @property
    def decorators(self) -> list[ast.expr]:
        return list(getattr(self.node, "decorator_list", ()))

    @property
    def is_for_script(self) -> bool:
        """Whether it is under `if __name__ == "__main__"`."""
        return any(branch == "if" and ast.unparse(test) == "__name__ == '__main__'" for branch, test in self.guards)

    def describe(self) -> str:
        what = ".".join(filter(None, self.path))
        return f"{what} in {self.outline.name}" if what and self.name else f"{self.outline.name}:{self.first}"


Scope = tuple[tuple[ast.ClassDef, ...], tuple[tuple[str, ast.AST], ...]]  # the classes and guards around a unit


def _first_line(node: ast.stmt) -> int:
    return min([node.lineno, *(one.lineno for one in getattr(node, "decorator_list", ()))])


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


class Outline:
    def __init__(self, name: str, source: bytes, *, check: bool = False) -> None:
        """Raises SyntaxError or ValueError. With `check`, also for errors that only the compiler finds."""
        self.name = name
        text = decode_source(source)
        self.lines = text.split("\n")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.tree = ast.parse(text)
            if check:
                compile(self.tree, name, "exec", dont_inherit=True)
        self.units = list(self._units(self.tree, self.tree.body, ((), ())))

    def _units(self, owner: ast.AST, statements: list[ast.stmt], scope: Scope) -> Iterator[Unit]:
        classes, guards = scope
        for node in statements:
            span = _first_line(node), node.end_lineno or node.lineno
            if isinstance(node, Function | ast.ClassDef):
                yield from self._definition(node, span, scope)
            elif isinstance(node, ast.If):
                yield Unit(self, "guard", node, [node.test], (span[0], node.test.end_lineno or span[0]), scope)
                yield from self._units(node, node.body, (classes, (*guards, ("if", node.test))))
                yield from self._units(node, node.orelse, (classes, (*guards, ("else", node.test))))
            elif isinstance(node, _TRY):
                yield from self._try(node, scope)
            else:
                yield Unit(
                    self,
                    "docstring" if _is_text(node) else "statement",
                    owner if _is_text(node) else node,
                    [node],
                    span,
                    scope,
                )

    def _try(self, node: ast.Try, scope: Scope) -> Iterator[Unit]:
        """What its body attempts decides which of the other parts run."""
        classes, guards = scope
        attempt = ast.Module([one for one in node.body if not isinstance(one, Function | ast.ClassDef)], [])
        yield Unit(self, "guard", node, [], (node.lineno, node.lineno), scope)
        yield from self._units(node, node.body, (classes, (*guards, ("try", attempt))))
        for handler in node.handlers:
            inner = classes, (*guards, (f"except {handler.type and ast.dump(handler.type)}", attempt))
            yield Unit(
                self, "guard", handler, [], (handler.lineno, getattr(handler.type, "end_lineno", handler.lineno)), inner
            )
            yield from self._units(node, handler.body, inner)
        yield from self._units(node, node.orelse, (classes, (*guards, ("else", attempt))))
        yield from self._units(node, node.finalbody, scope)

    def _definition(self, node: Function | ast.ClassDef, span: tuple[int, int], scope: Scope) -> Iterator[Unit]:
        head = (span[0], max(node.lineno, _first_line(node.body[0]) - 1))
        parts: list[ast.AST] = [*node.decorator_list, *getattr(node, "type_params", ())]
        if isinstance(node, ast.ClassDef):
            yield Unit(self, "header", node, [*parts, *node.bases, *node.keywords], head, scope)
            yield from self._units(node, node.body, ((*scope[0], node), scope[1]))
            return
        body = node.body[1:] if _is_text(node.body[0]) else node.body
        # A call of a function that has only a docstring may report no line of its own.
        yield Unit(
            self,
            "header",
            node,
            [*parts, node.args, *filter(None, [node.returns]), *([] if body else [ast.Pass()])],
            head,
            scope,
        )
        if body is not node.body:
            text = node.body[0]
            yield Unit(self, "docstring", node, [text], (text.lineno, text.end_lineno or text.lineno), scope)
        if body:
            yield Unit(self, "body", node, body, (_first_line(body[0]), span[1]), scope)

    @cached_property
    def bodies(self) -> list[Unit]:
        return [unit for unit in self.units if unit.kind == "body"]

    def unit_at(self, line: int) -> Unit | None:
        return next((unit for unit in reversed(self.units) if unit.first <= line <= unit.last), None)

    @cached_property
    def assigned(self) -> set[str]:
        """The names that statements outside functions bind."""
        nodes = (node for unit in self.units if unit.kind == "statement" for node in ast.walk(unit.node))
        return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}

    @cached_property
    def imports(self) -> dict[str, str]:
        """For each name that an import binds anywhere in the file, its top-level package. "." if it is relative."""
        found: dict[str, str] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                found |= {one.asname or one.name.partition(".")[0]: one.name.partition(".")[0] for one in node.names}
            elif isinstance(node, ast.ImportFrom):
                package = "." if node.level else (node.module or "").partition(".")[0]
                found |= {one.asname or one.name: package for one in node.names}
        return found
