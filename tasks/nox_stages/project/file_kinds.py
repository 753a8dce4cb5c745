"""Files that are no input of a test, unless one is seen to read them."""

import re

_DOCUMENT = re.compile(
    r"\.(md|markdown|rst|adoc)$"
    r"|(^|/)(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CONTRIBUTORS|CHANGES|CHANGELOG|HISTORY|CITATION|CODEOWNERS)(\.txt|\.cff)?$"
    r"|^docs?/.*\.(png|jpe?g|gif|svg|webp|ico|pdf|css)$"
)
# These endings only ever add to what counts.
_COMPILER_INPUT = re.compile(r"\.(c|cc|cpp|cxx|h|hh|hpp|hxx|m|mm|cu|cuh|hip|sycl|pyx|pxd|pxi|f|f90|rs|go|zig)$", re.I)
_NOISE = re.compile(
    r"(^|/)(__pycache__|\.(\w+_cache|hypothesis|nox|tox|venv|idea|vscode|git)|[^/]+\.egg-info|htmlcov|stage-results)(/|$)"
    r"|(^|/)(\.coverage(\.[^/]*)?|\.DS_Store|nohup\.out|\.#[^/]*)$|(\.py[co]|\.log|\.sw[nop]|~)$"
)


def is_document(name: str) -> bool:
    return bool(_DOCUMENT.search(name))


def is_compiler_input(path: str) -> bool:
    return bool(_COMPILER_INPUT.search(path))


def is_noise(name: str) -> bool:
    """Caches, logs and editors' files."""
    return bool(_NOISE.search(name))


def may_be_read(name: str) -> bool:
    """Whether it counts once a test has opened it, or listed its folder. A log may be a test's data."""
    return name.endswith(".log") or not is_noise(name)
