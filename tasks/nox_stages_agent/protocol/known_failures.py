"""Decides whether a listed failure covers a test."""

import re
from collections.abc import Iterable, Mapping

from nox_stages_agent.protocol.job import KnownFailure
from nox_stages_agent.protocol.outcomes import RankResult


def matches_glob(pattern: str, text: str) -> bool:
    """Only `*` is special. Searching piece by piece stays linear, where a regex might not."""
    first, *middle, last = pattern.split("*")
    if not text.startswith(first):
        return False
    position = len(first)
    for piece in middle:
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return len(text) - len(last) >= position and text.endswith(last)


def holders_of(test: str) -> list[str]:
    """The id, and what holds it: its function without parameters, its class, file and folders."""
    plain = test.partition("[")[0]
    return [test, plain, *(plain[: cut.start()] for cut in re.finditer("::|/", plain))]


def _dotted(holder: str) -> str:
    """A file or class as JUnit files name it, with a dot in front so that only whole names compare equal."""
    return "." + re.sub(r"\.py(?=::|$)", "", holder).replace("/", ".").replace("::", ".")


def _same_place(one: str, other: str) -> bool:
    """A list may have been made from a folder above or below pytest's root."""
    return one.endswith(other) or other.endswith(one)


class Matcher:
    """Looks entries up by name, as lists and suites both run to many thousands.

    An entry's style says how its `test` reads:

    - "id": a test id, what holds one, or a pattern with `*`.
    - "junit": `dotted.module.Class,name`, or `dotted.module,` for a file that cannot be collected.
    - "waiver": as "id", or the parameter of a test that runs pytest with those arguments, as TensorRT-LLM's do.
    """

    def __init__(
        self, entries: list[KnownFailure], aliases: Mapping[str, list[str]] | None = None, unordered: Iterable[str] = ()
    ) -> None:
        """`aliases` are a test's other ids. An `unordered` test's id has another value in each run."""
        self._entries = entries
        self._aliases = aliases or {}
        self._unordered = set(unordered)
        self._by_id: dict[str, list[int]] = {}
        self._by_parameter: dict[str, list[int]] = {}
        self._by_function: dict[str, list[tuple[int, str]]] = {}
        self._patterns: list[tuple[int, str]] = []
        for number, entry in enumerate(entries):
            if entry.style == "junit":
                owner, _, name = entry.test.partition(",")
                self._by_function.setdefault(name, []).append((number, f".{owner}"))
                continue
            names = [entry.test]
            if entry.style == "waiver":
                self._by_parameter.setdefault(f"[{entry.test}]", []).append(number)
                if "[" not in entry.test and " -" not in entry.test:  # several paths, and no option narrows them
                    names += entry.test.split()
            for name in names:
                if "*" in name:
                    self._patterns.append((number, name))
                else:
                    self._by_id.setdefault(name, []).append(number)

    def covering(self, test: str) -> list[int]:
        """The positions of the entries that name this test."""
        found = {number for name in (test, *self._aliases.get(test, ())) for number in self._naming(name)}
        if test in self._unordered:  # an entry for one position would excuse whichever value landed there
            found &= self._naming(re.sub(r"(?<=[A-Za-z_])\d+(?=[\]-][^\[]*$)", r"\g<0>000", test))
        return sorted(found)

    def _naming(self, test: str) -> set[int]:
        plain = test.partition("[")[0]
        parameters = test[len(plain) :]
        holders = holders_of(test)
        found = {number for holder in holders for number in self._by_id.get(holder, ())}
        found.update(self._by_parameter.get(parameters, ()))
        found.update(n for n, pattern in self._patterns if any(matches_glob(pattern, holder) for holder in holders))
        holder, function = plain.rsplit("::", 1) if "::" in plain else (plain, "")
        for name in {function, function + parameters}:
            found.update(n for n, owner in self._by_function.get(name, ()) if _same_place(owner, _dotted(holder)))
        return found

    def skipping(self, test: str) -> int | None:
        return next((number for number in self.covering(test) if self._entries[number].skip), None)

    def excusing(self, test: str, errors: list[str]) -> int | None:
        """The position of the entry that accounts for a test's first error, if entries account for all of them."""
        numbers = self.covering(test)
        found = [next((n for n in numbers if _is_found(self._entries[n].match, error)), None) for error in errors]
        return None if None in found else found[0]


def error_lines(text: str) -> list[str]:
    """The lines that pytest marks with an E."""
    return [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]


def error_in(message: str, text: str) -> str:
    """What `match` is searched in. Not the source lines that pytest quotes: any of them may have failed."""
    return "\n".join([message, *(error_lines(text) or text.splitlines())])


def errors_of(result: RankResult) -> list[str]:
    """A test can fail more than once: in subtests, and in its teardown."""
    return list(result.errors) or [error_in(result.message, result.text)]


def _is_found(match: str | None, error: str) -> bool:
    if match is None or match in error:
        return True
    try:
        # As a regular expression, text such as "[rank0]" finds one letter in nearly any error.
        lengths = {len(found[0]) for found in re.finditer(match, error)}
        looks_ahead = 0 in lengths and not re.search(match, "")
        return looks_ahead or max(lengths, default=0) > 1
    except (re.error, OverflowError, RecursionError):  # plain text that is no regular expression
        return False
