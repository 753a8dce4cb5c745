"""The arguments after `--`: the `--stage-*` options, and the rest for pytest."""

import re
from collections.abc import Callable, Collection
from typing import Any

import msgspec

from nox_stages.util.errors import StageError, did_you_mean

# pytest's options whose value could pass for a test or a stage.
PYTEST_OPTIONS_WITH_VALUE = "-k -m -c -p -o --deselect --ignore --ignore-glob --rootdir --basetemp".split()


class Options(msgspec.Struct, frozen=True, kw_only=True):
    args: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    label: str | None = None
    shard: tuple[int, int] | None = None
    seed: int | None = None
    host: bool = False
    json: bool = False
    repeat: int | None = None
    below: float | None = None
    after: tuple[str, ...] = ()
    failed: bool = False
    affected: bool = False
    quick: bool = False
    no_coverage: bool = False
    no_preload: bool = False
    save_durations: bool = False
    diff: str | None = None


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and re.fullmatch(r"[^\s=]+", name)):
        raise ValueError
    return name, value


def _shard(text: str) -> tuple[int, int]:
    index, count = map(int, text.split("/"))
    if not 1 <= index <= count <= 10_000:
        raise ValueError
    return index, count


def _label(text: str) -> str:
    if not (text.strip() and text.isprintable() and len(text) <= 200):
        raise ValueError
    return text


def _name(text: str) -> str:
    if not text or text.startswith("-"):
        raise ValueError
    return text


def _integer(text: str, minimum: int) -> int:
    if not minimum <= int(text) < 2**63:
        raise ValueError
    return int(text)


def _rate(text: str) -> float:
    rate = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 1e-6 <= rate < 1:
        raise ValueError
    return rate


_FLAGS = ("host", "json", "failed", "affected", "quick", "no-coverage", "no-preload", "save-durations")
_REPEATABLE = ("env", "after")
_VALUES: dict[str, tuple[Callable[[str], Any], str]] = {
    "env": (_variable, "NAME=VALUE"),
    "label": (_label, "a short text"),
    "shard": (_shard, "i/n with i from 1 to n, such as 2/4"),
    "seed": (lambda text: _integer(text, 0), "a whole number"),
    "repeat": (lambda text: _integer(text, 1), "a whole number from 1"),
    "diff": (_name, "a branch or commit to compare with, such as main"),
    "below": (_rate, "a failure rate, such as 1%"),
    "after": (_name, "the id of a test to run first, or of a file to import"),
}


STAGES = "the stages"
_RUNNING = (STAGES, "explain", "flaky", "replay", "watch")
# The sessions that take each option.
_TAKEN_BY = {
    "env": (*_RUNNING, "shell", "doctor", "install"),
    "label": (*_RUNNING, "shell", "doctor", "install", "ci-prepare"),
    "host": (*_RUNNING, "shell", "doctor", "install"),
    "seed": (*_RUNNING, "shell"),
    "shard": (STAGES, "explain", "flaky", "watch"),
    "affected": (STAGES, "explain", "watch"),
    "quick": (STAGES, "explain"),
    "no-coverage": (STAGES, "explain", "watch"),
    "no-preload": _RUNNING,
    "failed": (STAGES, "replay"),
    "json": ("explain", "ci-jobs"),
    "repeat": ("flaky",),
    "below": ("flaky",),
    "after": ("flaky",),
    "diff": ("coverage-report", "ci-gate"),
    "save-durations": ("coverage-report",),
}


def unused(posargs: list[str], sessions: Collection[str]) -> list[str]:
    """A warning for each option that none of these sessions takes."""
    given = dict.fromkeys(
        arg.removeprefix("--stage-").partition("=")[0] for arg in posargs if arg.startswith("--stage-")
    )
    return [
        f"--stage-{name} has no effect here: it is for {' and '.join(takers[:2])}"
        for name in given
        if (takers := _TAKEN_BY.get(name)) and not set(takers) & set(sessions)
    ]


def parse(posargs: list[str]) -> Options:
    found: dict[str, Any] = {}
    args = []
    rest = iter(posargs)
    for arg in rest:
        if not arg.startswith("--stage-"):
            args.append(arg)
            continue
        name, equals, text = arg.removeprefix("--stage-").partition("=")
        if name in _FLAGS:
            if equals:
                raise StageError(f"--stage-{name} takes no value")
            found[name.replace("-", "_")] = True
        elif name in _VALUES:
            read, expected = _VALUES[name]
            text = text if equals else next(rest, "")
            try:
                value = read(text)
            except ValueError:
                given = "" if name == "env" else f", not {text!r}"  # it may be a secret
                raise StageError(f"--stage-{name} needs {expected}{given}") from None
            found[name] = (*found.get(name, ()), value) if name in _REPEATABLE else value
        else:
            names = sorted([*_FLAGS, *_VALUES])
            hint = did_you_mean(name, names, "--stage-{}") or f" The options are --stage-{', --stage-'.join(names)}."
            raise StageError(f"unknown option --stage-{name}.{hint}")
    return Options(args=tuple(args), **found)
