"""Finds the variants that hold the tests named after `--`, before anything is installed.

Only pytest knows for certain which arguments are paths, so those that might be an option's value are left to it.
"""

import os
import re
from collections.abc import Collection, Sequence
from itertools import pairwise

from nox_stages.plan.selection import may_contain, pytest_settings
from nox_stages.project.project import Project
from nox_stages.settings.matrix import Variant
from nox_stages.settings.rules import why_missing
from nox_stages.settings.settings import Row
from nox_stages.util.errors import Skipped, StageError
from nox_stages.util.text import short_list

_TAKES_NO_VALUE = re.compile(r"-[xsvql]+|--(pdb|lf|ff|sw|verbose|quiet|exitfirst)|--stage-(failed|affected|quick|host)")


def _named_paths(project: Project, row: Row, args: Sequence[str]) -> list[str]:
    """The arguments that name tests. Empty if there are none, or if some other argument might."""
    stage = row.stage
    if not args or stage.runs_commands or stage.source:
        return []
    every_arg = [*pytest_settings(project, row, args).addopts, *stage.pytest_args, *args]
    if "--pyargs" in every_arg:
        return []
    paths = []
    for previous, arg in pairwise(["", *args]):
        file = arg.partition("::")[0]
        exists = bool(file) and os.path.exists(project.root / file)
        if arg.startswith("-") or not (exists or file.endswith(".py")):
            continue
        may_be_value = previous.startswith("-") and "=" not in previous and not _TAKES_NO_VALUE.fullmatch(previous)
        if may_be_value or (not exists and os.path.exists(project.root / stage.cwd / file)):
            return []
        paths.append(arg)
    return paths


def _holds(project: Project, row: Row, args: Sequence[str]) -> bool:
    paths = _named_paths(project, row, args)
    return not paths or any(may_contain(project, row, path) for path in paths)


def variants_for(project: Project, name: str, args: Sequence[str]) -> list[Variant]:
    """The variants that a stage's bare name stands for, in a call with these arguments."""
    settings = project.settings
    defaults, variants = settings.default_variants(name), settings.variants(name)
    if not args or len(variants) == 1:
        return defaults
    holding = [variant for variant in variants if _holds(project, settings.row(variant), args)]
    chosen = [variant for variant in defaults if variant in holding]
    # Each path that no default variant holds brings the most similar one that does.
    for path in _named_paths(project, settings.row(defaults[0]), args):
        holders = [variant for variant in holding if may_contain(project, settings.row(variant), path)]
        if holders and not set(holders).intersection(chosen):
            chosen.append(max(holders, key=defaults[0].likeness))
    return chosen or holding[:1] or defaults


def check(project: Project, row: Row, args: Sequence[str], called: Collection[str]) -> None:
    """Stop a session that has none of the named tests. `called` are the full names of all sessions of this call."""
    paths = _named_paths(project, row, args)
    for path in paths:
        if reason := why_missing(project.root, path.partition("::")[0]):
            raise StageError(reason)
    if _holds(project, row, args):
        return
    settings, holders = project.settings, []
    for name in sorted(settings.rows, key=lambda name: name != row.name):
        holders += [other for other in settings.rows[name] if any(may_contain(project, other, path) for path in paths)]
    if not holders:
        return  # pytest's own settings may name it
    sessions = [settings.session_name(holder.variant) for holder in holders]
    if holders[0].name == row.name:
        owner, session = "another variant", f'"{sessions[0]}"'
    else:
        owner, session = f"the {holders[0].name} stage", holders[0].name
    if set(sessions).intersection(called) - {settings.session_name(row.variant)}:
        raise Skipped(f"{short_list(paths)} belongs to {owner}")
    raise StageError(f"{short_list(paths)} belongs to {owner}: run `nox -s {session} -- ...`")
