"""Writes the files that fix an install's versions: from a record, the lowest resolution or uv.lock."""

import re
from collections.abc import Callable
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from nox_stages.environments.installer import BuildTarget
from nox_stages.environments.interpreter_info import OLDEST
from nox_stages.environments.uv import commands, local
from nox_stages.environments.uv.commands import Commands, Step
from nox_stages.project import declared, poetry
from nox_stages.util import console, files
from nox_stages.util.text import short_list

_TEST_TOOL = re.compile(r"(pytest|coverage)([^a-z0-9]|$)", re.I)
_HAS_LOWER_BOUND = re.compile(r"\w[^;@]*(>|~=|==)")
_PIN = re.compile(r"([\w.-]+)==([^\s;]+)")
_FROM_DISK = re.compile(r"(-e )?((?:[./\\]|\w:|file:)[^;]*?)( ;.*)?")


class Pins:
    def __init__(self, target: BuildTarget, steps: Commands, run: Callable[[Step], object]) -> None:
        self._place, self._project, self._plan = target.place, target.place.project, target.plan.install
        self._folder, self._commands, self._run = target.folder, steps, run

    def write(self) -> None:
        plan, step, lock = self._plan, self._commands.pins(), self._commands.lock
        self._write(commands.COMMITS, [])
        self._write(commands.FROM_DISK, [])
        if step and plan.resolution != "highest" and plan.pins is None:
            # The test tools are left out, as an old pytest's dependencies would rule out a recent pytest.
            self._write(commands.TOOLS, list(OLDEST))
            self._write(commands.DIRECT, self._direct_test_dependencies())
            self._run(step)
            self._write(commands.PINS, [line for line in self._read() if "==" in line and not _TEST_TOOL.match(line)])
        elif step and lock and plan.pins is None:
            self._run(step)
            self._from_lock(self._read(), lock.extras)
        elif (other := self._commands.other_lock) and plan.pins is None:
            self._from_lock([line for line in other.lines if not _is_too_old(line)], self._extras_asked_of)
        elif plan.pins is not None:
            self._write(commands.PINS, list(plan.pins))

    def _write(self, name: str, lines: list[str]) -> None:
        files.write_atomic(self._folder / name, "".join(f"{line}\n" for line in lines))

    def _read(self) -> list[str]:
        return declared.read_requirements(self._folder / commands.PINS)

    def _extras_asked_of(self, name: str) -> list[str]:
        project = self._project
        requirements = [*self._commands.packages(), *declared.in_groups(project, self._plan.tests.groups)]
        own = [*declared.in_metadata(project), *poetry.requirements(project, "dependencies")]
        return declared.extras_of(name, [*requirements, *own])

    def _from_lock(self, lines: list[str], extras_of: Callable[[str], list[str]]) -> None:
        asked = self._contradictions(lines)
        pins, commits, from_disk = [], [], []
        for line in lines:
            name = declared.name_of(line)
            if path := _FROM_DISK.fullmatch(line):
                from_disk.append(self._with_whole_path(path))
            elif name in asked:
                continue
            elif " @ git+" in line:
                # As a constraint it would conflict with a branch that has moved on. An override drops the extras.
                commits.append(line.replace(" @ ", f"[{','.join(extras_of(name))}] @ ", 1))
            else:
                pins.append(_in_any_build(line) if self._commands.torch_backend else line)
        self._write(commands.PINS, pins)
        self._write(commands.COMMITS, commits)
        self._write(commands.FROM_DISK, from_disk)
        if asked:
            self._resolve_around(asked, pins)

    def _with_whole_path(self, line: re.Match[str]) -> str:
        """The lock's paths start from its own folder. A package may need one of them without the project naming it."""
        if line[2].startswith("file:"):
            return line[0]
        path = local.workspace_root(self._project, self._plan) / line[2]
        relative = files.relative(path, self._project.root)
        is_target = any(target.path == f"./{relative}" for target in self._commands.targets)
        return "" if is_target else f"{line[1] or ''}./{relative}{line[3] or ''}"

    def _contradictions(self, locked: list[str]) -> dict[str, str]:
        """By name, the requirements from outside pyproject.toml that the lock does not meet."""
        found = {}
        for text in (*self._commands.packages(), *local.requirement_lines(self._project, self._plan)):
            with suppress(InvalidRequirement):
                requirement, name = Requirement(text), declared.name_of(text)
                for line in (line for line in locked if declared.name_of(line) == name):
                    pin = _PIN.match(line)
                    is_met = (
                        requirement.specifier.contains(pin[2], prereleases=True)
                        if pin
                        else not (requirement.specifier and " @ " in line)
                    )
                    if requirement.url or not is_met:
                        found[name] = text
        return found

    def _resolve_around(self, asked: dict[str, str], locked: list[str]) -> None:
        """Other versions of a package may need other versions of its dependencies and its dependants."""
        self._write(commands.DIRECT, self._commands.packages())
        self._commands.unlocked = set(asked)
        self._run(self._commands.pins_around(short_list(list(asked.values()))))
        resolved = [pin[0] for pin in map(_PIN.match, self._read()) if pin]
        self._write(commands.PINS, [*resolved, *(line for line in locked if not _PIN.match(line))])
        before = {pin[0] for pin in map(_PIN.match, locked) if pin}
        names = {*map(declared.name_of, before), *asked}
        moved = [pin for pin in resolved if pin not in before and declared.name_of(pin) in names]
        if moved:
            console.say(f"installing these in place of the locked versions: {short_list(moved, 8)}")
        self._commands.unlocked |= names - set(map(declared.name_of, before.intersection(resolved)))

    def _direct_test_dependencies(self) -> list[str]:
        """The test dependencies that have a lower bound. One without would go back to its first release."""
        project, tests = self._project, self._plan.tests
        lists = declared.with_included(project.root, tests.requirements, constraints=False)
        lines = [
            *tests.packages,
            *self._plan.settings.packages,
            *declared.in_groups(project, tests.groups),
            *declared.in_extras(project, tests.extras),
            *(line for path in lists for line in declared.read_requirements(path)),
        ]
        return [
            line
            for line in lines
            if _HAS_LOWER_BOUND.match(line) and not _TEST_TOOL.match(line) and declared.name_of(line) != project.name
        ]


def _is_too_old(line: str) -> bool:
    """A lock has coverage.py because pytest-cov needs it, and seldom because the project cares for its version."""
    pin = _PIN.match(line)
    return bool(pin and pin[1] == "coverage" and Version(pin[2]) < Version(OLDEST["coverage"]))


def _in_any_build(pin: str) -> str:
    """`torch==2.9.0+cu128` without its build, which `install.torch-backend` chooses."""
    return re.sub(r"\+[\w.]+", "", pin, count=1) if commands.OF_TORCH_BUILD.fullmatch(declared.name_of(pin)) else pin
