"""Finds which of some variables a set of source files reads, from their text alone.

A missed read turns a test into a skip, while a false one only passes a variable that plain pytest would have had too.
So a name counts unless its use shows that it is no read, as in a comment, a message, or code that sets the variable.
"""

import ast
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from nox_stages.project.syntax import parse

# $X, ${X}, make's $(X), %X%, ${oc.env:X}, process.env.X, getenv("X"), env::var("X"), environ["X"], "X" in os.environ
_READ_IN_TEXT = re.compile(
    r"""\$(?:ENV)?[{(]?(?!env:)(\w+)|%(\w+)%|\benv[:.]([A-Z]\w*)"""
    r"""|(?:getenv|environ(?:\.get)?|env::var\w*)[(\[]\s*\\?["'](\w+)\\?["'](?!\] *=[^=])"""
    r"""|["'](\w+)["'] (?:not )?in os\.environ"""
)
_DISTINCTIVE_NAME = re.compile(r"\b[A-Z][A-Z0-9]*_\w+")  # unlike DEBUG, which is as likely a log level
_QUOTED_ARGUMENT = re.compile(r"""\(\s*\\?["']([A-Z]\w*)\\?["']""")  # as in the condition "not flag('X')"
_LIST_OF_NAMES = re.compile(r"[A-Z0-9_\s,]+")
_ASSIGNMENT = re.compile(r"^[ \t]*(?:export |local |readonly )?(\w+)=(?!.*\$\{?\1\b)", re.MULTILINE)
_COMMENT = re.compile(r"^[ \t]*(#|//).*", re.MULTILINE)
_COMPUTED_READ = re.compile(
    rb"""env(?:(?:b?\(|ironb?\.(?:get|pop|setdefault)\(|ironb?\[|\.get\()\s*(?![\s"')]|b["'])"""
    rb"""|iron\b(?<=[\w)] in os\.environ)(?<!["'] not in os\.environ)"""
    rb"""|iron\.(?:items|keys)\(|(?:var)?_prefix|iron\.config)"""
)
_SETTINGS_CLASS = b"BaseSettings"  # pydantic reads a variable for each field
_FIELD = re.compile(rb"^[ \t]+(\w+) ?[:=]", re.MULTILINE)
_WORD = re.compile(rb"\w+")
# "MYLIB_", f"MYLIB_{key}", prefix="mylib"; and f"{prefix}_DEBUG"
_START_OF_NAME = re.compile(rb"""["'](\w+_)["'{%]|(?i:prefix)\w*(?:: ?str)? ?= ?["'](\w+)["']""")
_END_OF_NAME = re.compile(rb"""(?:["'}]|%s)(_[A-Z]\w*)["']""")
_IMPORTED_TEST_HELPERS = re.compile(rb"test(?:ing)?_utils(?:\.\w+)* import")
_ENVIRONMENT = re.compile(r"env(?!elope)", re.IGNORECASE)
_WRITES = re.compile(r"(^|[._])(set|del|put|unset)_?env|\.(update|setitem|delitem)$", re.IGNORECASE)
_TAKES_TEXT = re.compile(r"\b(print|skip|xfail|fail|raises|warn|warning|info|debug|error|setLevel)$|Error$")


def _may_be_environment(mapping: ast.AST, key: ast.AST) -> bool:
    """`os.environ` can go by any name, so a key that looks like a variable's counts in any plain one."""
    is_distinctive = isinstance(key, ast.Constant) and bool(_DISTINCTIVE_NAME.fullmatch(str(key.value)))
    return bool(_ENVIRONMENT.search(ast.unparse(mapping))) or (isinstance(mapping, ast.Name) and is_distinctive)


def in_text(text: str) -> set[str]:
    """What a script, command or other file that is not Python reads, and does not set itself."""
    text = _COMMENT.sub("", text)
    found = {match[match.lastindex or 0] for match in _READ_IN_TEXT.finditer(text)}
    found.update(_DISTINCTIVE_NAME.findall(text), _QUOTED_ARGUMENT.findall(text))
    return found - set(_ASSIGNMENT.findall(text))


def _in_string(text: str) -> set[str]:
    """What a string in Python code reads, if it is a script, a condition of `skipif`, or a list to split."""
    if _LIST_OF_NAMES.fullmatch(text):
        return set(_DISTINCTIVE_NAME.findall(text))
    found = {match[match.lastindex or 0] for match in _READ_IN_TEXT.finditer(text)}
    return found.union(_QUOTED_ARGUMENT.findall(text)) - set(_ASSIGNMENT.findall(text))


def _claims_absence(claim: ast.AST) -> bool:
    """`"X" not in os.environ` or `not {"X"} & set(os.environ)`. Passing X could only break a test that asserts this."""
    match claim:
        case ast.Compare(ops=[ast.NotIn()], comparators=[environment]):
            return "environ" in ast.unparse(environment)
        case ast.UnaryOp(op=ast.Not(), operand=ast.BinOp(op=ast.BitAnd()) as common):
            return "environ" in ast.unparse(common)
    return False


def _nodes_on(tree: ast.AST, lines: list[int]) -> Iterator[ast.AST]:
    """Like `ast.walk`, but only through the statements that span one of the sorted `lines` and may want a variable."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            if bisect_left(lines, first) == bisect_right(lines, node.end_lineno or first):
                continue
        if isinstance(node, ast.Assert):
            is_list = isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.And)
            claims = getattr(node.test, "values", []) if is_list else [node.test]
            pending += [claim for claim in claims if not _claims_absence(claim)]
            continue
        yield node
        pending += ast.iter_child_nodes(node)


def _strings(tree: ast.AST, lines: list[int]) -> Iterator[tuple[str, ast.AST, ast.AST]]:
    """Each string, the expression of which it is the start, and the node that uses that expression."""
    for parent in _nodes_on(tree, lines):
        if isinstance(parent, (ast.JoinedStr, ast.BinOp)):
            continue
        for expression in ast.iter_child_nodes(parent):
            start = expression.left if isinstance(expression, ast.BinOp) else expression
            if isinstance(start, ast.Call) and isinstance(start.func, ast.Attribute) and start.func.attr == "format":
                start = start.func.value
            start = start.values[0] if isinstance(start, ast.JoinedStr) and start.values else start
            if isinstance(start, ast.Constant) and isinstance(start.value, str):
                yield start.value, expression, parent
            elif isinstance(start, ast.Constant) and isinstance(start.value, bytes):
                yield start.value.decode(errors="replace"), expression, parent


class Reads:
    """Judges each file by itself, so that the answer for an unchanged file can be kept."""

    def __init__(self, names: Iterable[str], project_name: str = "") -> None:
        self._names = set(names)
        self._own_prefix = project_name.upper().replace("-", "_") + "_"
        self._by_prefix: dict[str, set[str]] = {}  # for code such as getenv(f"MYLIB_{key}")
        for name in self._names:
            for underscore in re.finditer(r"(?<=..)_(?=.)", name):
                self._by_prefix.setdefault(name[: underscore.end()], set()).add(name)
        # A name contains its shortest prefix, so a file that has none of these cannot name a variable.
        self._stems = {re.sub(r"(?<=..)_.*", "_", name).encode() for name in self._names}

    def of(self, path: str, source: bytes) -> set[str]:
        is_python = path.endswith(".py")
        found = self._named(source, is_python=is_python)
        if is_python and (_SETTINGS_CLASS in source or _COMPUTED_READ.search(source)):
            found |= self._composed(source)
        if b"_utils" in source and _IMPORTED_TEST_HELPERS.search(source):
            # The `@slow` of transformers and its relatives reads RUN_SLOW, and may be in an installed package.
            found |= self._by_prefix.get("RUN_", set())
        return found

    def _lines_with_mentions(self, source: bytes) -> list[int]:
        positions: list[int] = []
        for stem in self._stems:
            if stem in source:
                positions += [match.start() for match in re.finditer(re.escape(stem), source)]
        positions = sorted(position for position in positions if self._is_mention(source, position))
        newlines = (source.count(b"\n", start, end) for start, end in pairwise([0, *positions]))
        return list(accumulate(newlines, initial=1))[1:]

    def _is_mention(self, source: bytes, position: int) -> bool:
        word = _WORD.match(source, position)
        if not word or _WORD.match(source[max(position - 1, 0) : position]):
            return False
        return word[0].decode() in self._names or word[0].decode() in self._by_prefix

    def _named(self, source: bytes, *, is_python: bool) -> set[str]:
        """The variables whose name, or its start, stands in the file. Few files have any, and only those are parsed."""
        lines = self._lines_with_mentions(source)
        if not lines:
            return set()
        tree = parse(source) if is_python else None
        if tree is None:
            return in_text(source.decode(errors="replace")) & self._names
        found = set()
        for text, expression, parent in _strings(tree, lines):
            prefix = re.split("[%{]", text)[0]
            if isinstance(parent, ast.Expr):  # a docstring
                continue
            if text in self._names:
                if self._is_read(text, expression, parent):
                    found.add(text)
            elif prefix in self._by_prefix:
                if self._is_prefix(expression, parent):
                    found |= self._by_prefix[prefix]
            else:
                found |= _in_string(text) & self._names
        return found

    def _composed(self, source: bytes) -> set[str]:
        """What a file with a computed read may mean, where the names are attributes or are put together."""
        source = _COMMENT.sub("", source.decode(errors="replace")).encode()
        found = set(self._by_prefix.get(self._own_prefix, ()))
        for literal, assigned in _START_OF_NAME.findall(source):
            prefix = (literal or assigned).decode().upper().removesuffix("_") + "_"
            found |= self._by_prefix.get(prefix, set())
        endings = tuple(ending.decode() for ending in _END_OF_NAME.findall(source))
        found.update(name for name in self._names if name.endswith(endings))
        if _SETTINGS_CLASS in source:
            fields = {field.decode().upper() for field in _FIELD.findall(source)}
            found.update(name for name in self._names if name.upper().partition("__")[0] in fields)
        words = {word.decode() for word in _WORD.findall(source)}
        if b".upper()" in source:
            words |= {word.upper() for word in words if "_" in word}
        return found | {name for name in self._names & words if "_" in name or name.isupper()}

    def _is_read(self, name: str, expression: ast.AST, parent: ast.AST) -> bool:
        if (is_lookup := self._is_lookup(expression, parent)) is not None:
            return is_lookup
        if isinstance(parent, ast.Call):  # perhaps of a helper
            return not _TAKES_TEXT.search(ast.unparse(parent.func))
        is_key = isinstance(parent, ast.Dict) and expression in parent.keys
        return not is_key and (name.isupper() or "_" in name)

    def _is_prefix(self, expression: ast.AST, parent: ast.AST) -> bool:
        if isinstance(parent, (ast.Assign, ast.AnnAssign, ast.keyword)):
            return True
        return bool(self._is_lookup(expression, parent))

    def _is_lookup(self, expression: ast.AST, parent: ast.AST) -> bool | None:
        """Whether a string is looked up in the environment. None where its use does not show."""
        if isinstance(parent, ast.Subscript):
            return isinstance(parent.ctx, ast.Load) and _may_be_environment(parent.value, expression)
        if isinstance(parent, ast.Compare):
            is_test = expression is parent.left and isinstance(parent.ops[0], (ast.In, ast.NotIn))
            return is_test and _may_be_environment(parent.comparators[0], expression)
        if isinstance(parent, ast.keyword) and _ENVIRONMENT.search(parent.arg or ""):
            return True
        if isinstance(parent, ast.Call):
            function = ast.unparse(parent.func)
            if _WRITES.search(function):
                return False
            if function.endswith(("getenv", "environ.get")):  # the second argument is a default
                return expression in parent.args[:1]
            if _ENVIRONMENT.search(function):
                return True
        return None
