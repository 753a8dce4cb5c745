"""Coverage by package: the first stage's share, what each later stage adds, and the union."""

from pathlib import Path

import msgspec


class FileReport(msgspec.Struct, frozen=True):
    executed_lines: list[int]
    missing_lines: list[int]


class Totals(msgspec.Struct, frozen=True):
    percent_covered: float
    covered_lines: int
    num_statements: int
    covered_branches: int | None = None
    num_branches: int | None = None


class JsonReport(msgspec.Struct, frozen=True):
    """The part of coverage.py's JSON report that is used here."""

    files: dict[str, FileReport]
    totals: Totals


class Row(msgspec.Struct):
    name: str
    statements: int
    gains: list[int]  # lines that each stage was the first to cover


def read(path: Path) -> JsonReport:
    return msgspec.json.decode(path.read_bytes(), type=JsonReport)


def _group(paths: list[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """Files go by the folders at which their paths first part ways."""

    def shared(members: list[tuple[str, ...]], depth: int) -> int:
        while len({path[: depth + 1] for path in members}) == 1 and all(len(path) > depth + 1 for path in members):
            depth += 1
        return depth

    top = shared(paths, 0)
    groups: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
    for path in paths:
        groups.setdefault(path[: top + 1] if len(path) > top + 1 else path[:top] or path, []).append(path)
    names = {key: "/".join(members[0][: shared(members, len(key))]) for key, members in groups.items()}
    return {path: names[key] for key, members in groups.items() for path in members}


def by_package(union: JsonReport, stages: list[JsonReport | None]) -> list[Row]:
    """One row for each package, and last the total."""
    steps = {name: Path(name).parts for name in union.files}
    packages = _group(list(steps.values()))
    rows: dict[str, Row] = {}
    total = Row("total", 0, [0] * len(stages))
    for name, file in union.files.items():
        row = rows.setdefault(packages[steps[name]], Row(packages[steps[name]], 0, [0] * len(stages)))
        unclaimed = set(file.executed_lines)
        for one in (row, total):
            one.statements += len(unclaimed) + len(file.missing_lines)
        for number, stage in enumerate(stages):
            gained = (
                unclaimed.intersection(stage.files[name].executed_lines) if stage and name in stage.files else set()
            )
            unclaimed -= gained
            for one in (row, total):
                one.gains[number] += len(gained)
    return [*sorted(rows.values(), key=lambda row: row.name), total]
