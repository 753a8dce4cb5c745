"""Evaluates GitHub's `${{ }}` expressions as its documentation describes them, as far as our workflows use them."""

import json
import re

_EXPRESSION = re.compile(r"\$\{\{ (.*?) \}\}")
_TOKEN = re.compile(r"\s*('(?:[^']|'')*'|[\w.*-]+|&&|\|\||[!=]=|[!(),])")


def _folded(value):
    return value.lower() if isinstance(value, str) else "" if value is None else value


def _contains(where, what):
    return _folded(what) in (list(map(_folded, where)) if isinstance(where, list) else _folded(where))


_FUNCTIONS = {
    "always": lambda: True,
    "cancelled": lambda: False,
    "contains": _contains,
    "startsWith": lambda text, start: _folded(text).startswith(_folded(start)),
    "format": lambda text, *values: text.format(*map(_folded, values)),
    "fromJSON": json.loads,
    "toJSON": lambda value: json.dumps(value, indent=2),
}


def _look_up(value, keys):
    if not keys:
        return value
    if keys[0] == "*":
        return [_look_up(item, keys[1:]) for item in value or ()]
    return _look_up((value or {}).get(keys[0]), keys[1:])


class _Parser:
    def __init__(self, text, contexts):
        self._tokens, self._contexts = _TOKEN.findall(text), {"true": True, **contexts}

    def _take(self, *tokens):
        return self._tokens.pop(0) if self._tokens and self._tokens[0] in tokens else None

    def whole(self):
        value = self._either()
        assert not self._tokens
        return value

    def _either(self):
        value = self._both()
        while self._take("||"):
            other = self._both()
            value = value or other
        return value

    def _both(self):
        value = self._comparison()
        while self._take("&&"):
            other = self._comparison()
            value = value and other
        return value

    def _comparison(self):
        value = self._term()
        if operator := self._take("==", "!="):
            return (_folded(value) == _folded(self._term())) == (operator == "==")
        return value

    def _arguments(self):
        values = []
        while not self._take(")"):
            values.append(self._either())
            self._take(",")
        return values

    def _term(self):
        token = self._tokens.pop(0)
        if token == "!":
            return not self._term()
        if token == "(":
            [value] = self._arguments()
            return value
        if token.startswith("'"):
            return token[1:-1].replace("''", "'")
        if self._take("("):
            return _FUNCTIONS[token](*self._arguments())
        return _look_up(self._contexts, token.split("."))


def _replaced(node, pattern, value_of):
    if isinstance(node, dict):
        return {key: _replaced(value, pattern, value_of) for key, value in node.items()}
    if isinstance(node, list):
        return [_replaced(value, pattern, value_of) for value in node]
    if not isinstance(node, str):
        return node
    if (found := pattern.match(node)) and found.end() == len(node):  # on its own, a value keeps its type
        return value_of(found[1])
    return pattern.sub(lambda found: str(value_of(found[1])), node)


def expand(node, contexts):
    return _replaced(node, _EXPRESSION, lambda text: _Parser(text, contexts).whole())


def with_matrix(node, row):
    """Fills in only the matrix's values."""
    return _replaced(node, re.compile(r"\$\{\{ matrix\.([\w-]+) \}\}"), row.__getitem__)
