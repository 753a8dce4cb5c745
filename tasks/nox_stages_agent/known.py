"""Decides whether a listed failure covers a test."""

import re

from nox_stages_agent.job import Known


def _matches_glob(pattern: str, text: str) -> bool:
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


def _holders(test: str) -> list[str]:
    """The id, and what holds it: its function without parameters, its class, file and folders."""
    plain = test.partition("[")[0]
    return [test, plain, *(plain[: cut.start()] for cut in re.finditer("::|/", plain))]


class Matcher:
    """Looks entries up by name, as lists and suites both run to many thousands."""

    def __init__(self, entries: list[Known]) -> None:
        self._entries = entries
        self._by_id: dict[str, list[int]] = {}
        self._by_function: dict[str, list[tuple[int, str]]] = {}
        self._patterns: list[tuple[int, str]] = []
        for number, entry in enumerate(entries):
            if entry.style == "junit":  # "dotted.module.Class,name", as in a JUnit file
                owner, _, name = entry.test.partition(",")
                self._by_function.setdefault(name, []).append((number, f".{owner}"))
            elif "*" in entry.test:
                self._patterns.append((number, entry.test))
            else:
                self._by_id.setdefault(entry.test, []).append(number)

    def covering(self, test: str) -> list[int]:
        """The positions of the entries that name this test."""
        holders = _holders(test)
        found = {number for holder in holders for number in self._by_id.get(holder, ())}
        found.update(n for n, pattern in self._patterns if any(_matches_glob(pattern, one) for one in holders))
        holder, _, function = holders[1].rpartition("::")
        dotted = "." + re.sub(r"\.py(?=::|$)", "", holder).replace("/", ".").replace("::", ".")
        for name in (function, function + test[len(holders[1]) :]):
            # The list may have been made from a folder above or below pytest's root.
            found.update(
                n for n, owner in self._by_function.get(name, ()) if dotted.endswith(owner) or owner.endswith(dotted)
            )
        return sorted(found)

    def skipping(self, test: str) -> int | None:
        return next((number for number in self.covering(test) if self._entries[number].skip), None)

    def excusing(self, test: str, failure: str) -> int | None:
        """The position of the first entry that accounts for this failure."""
        for number in self.covering(test):
            match = self._entries[number].match
            if match is None or match in failure or _searches(match, failure):
                return number
        return None


def _searches(pattern: str, text: str) -> bool:
    try:
        return re.search(pattern, text) is not None
    except re.error:  # plain text that is no regular expression
        return False
