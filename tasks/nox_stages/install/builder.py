"""Carries out an install."""

import os
import re
import shlex
import time
from collections.abc import Mapping
from pathlib import Path

from nox_stages import console, files
from nox_stages.errors import StageError
from nox_stages.install import commands
from nox_stages.install.commands import Commands, Step
from nox_stages.install.facts import Facts
from nox_stages.places.agent_copy import HOOK
from nox_stages.places.place import Place
from nox_stages.places.supervisor import run_tool
from nox_stages.plan.needs import InstallPlan
from nox_stages.project.project import canonical
from nox_stages.secrets import Redactor

_TEST_TOOL = re.compile(r"(pytest|coverage)([^a-z0-9]|$)", re.I)
_SCRIPT = (
    '#!/bin/sh\n"exec" {python} "$0" "$@"\nimport sys\nimport {module}\nif __name__ == "__main__":\n    '
    "sys.exit({module}.{function}())\n"
)


class Builder:
    def __init__(
        self, place: Place, plan: InstallPlan, folder: Path, env: Mapping[str, str], redactor: Redactor
    ) -> None:
        self._place = place
        self._plan = plan
        self._folder = folder
        self._redactor = redactor
        self._deadline = time.monotonic() + plan.settings.timeout
        self.python = place.inside(folder / place.scripts / f"python{place.exe}")
        self._commands = Commands(
            place.project, plan, self.python, lambda name: place.inside(folder / name), place.inside
        )
        # setuptools would otherwise keep objects and deleted modules in the project's build/.
        self._env = {"DIST_EXTRA_CONFIG": place.inside(folder / "setuptools.cfg"), **env}

    def create(self, base: str, inherited: Facts | None) -> None:
        files.remove(self._folder)
        self._run(
            Step(
                "creating the environment",
                ["venv", "--quiet", "--no-project", f"--python={base}", self._place.inside(self._folder)],
            )
        )
        self._write_lists(inherited)
        if inherited:
            self._inherit(inherited)
        if self._plan.pins is None and (pins := self._commands.pins()):
            self._run(pins)
            if self._plan.resolution != "highest":
                lines = files.read_text(self._folder / commands.PINS).splitlines()
                self._write(commands.PINS, [line for line in lines if "==" in line and not _TEST_TOOL.match(line)])
        for step in self._commands.everything():
            self._run(step)

    def rebuild_project(self, name: str | None) -> None:
        step = self._commands.project(again=True)
        self._run(Step(step.purpose, [*step.words, f"--reinstall-package={name}" if name else "--reinstall"]))

    def _write(self, name: str, lines: list[str]) -> None:
        files.write_whole(self._folder / name, "".join(f"{line}\n" for line in lines))

    def _write_lists(self, inherited: Facts | None) -> None:
        project, plan = self._place.project, self._plan
        self._write(commands.NOT_ITSELF, [project.name])
        if plan.pins is not None:
            self._write(commands.PINS, list(plan.pins))
        if plan.resolution != "highest":
            self._write(commands.DIRECT, self._direct_test_dependencies())
        if inherited:
            replaced = {project.name, inherited.layout and inherited.layout.name, *inherited.too_old()}
            for name in inherited.too_old():
                console.warn(
                    f"{name} {inherited.packages[name]} is too old for the suite, "
                    "so this environment gets a newer one of its own"
                )
            self._write(commands.INHERITED, sorted(set(inherited.packages) - replaced))

    def _direct_test_dependencies(self) -> list[str]:
        """Those with a lower bound. One without would go back to its first release, which no one means."""
        project, tests = self._place.project, self._plan.tests
        groups = {canonical(name): items for name, items in files.table(project.pyproject, "dependency-groups").items()}
        lines = [
            *self._commands.loose_packages(),
            *(item for name in tests.groups for item in files.strings(groups.get(canonical(name)))),
        ]
        lines += [
            line
            for path in tests.requirements
            if "://" not in path
            for line in files.read_text(project.root / path).splitlines()
        ]
        bounded = (line.partition(" #")[0].strip(" \\") for line in lines if re.match(r"\w[^;#]*(>|~=|==)", line))
        return [line for line in bounded if not _TEST_TOOL.match(line)]

    def _site(self) -> Path:
        return next(
            path for pattern in ("lib/*/site-packages", "Lib/site-packages") for path in self._folder.glob(pattern)
        )

    def _inherit(self, inherited: Facts) -> None:
        """Unlike --system-site-packages, this also works where the image's Python is itself a venv."""
        lines = [f"import site; site.addsitedir({folder!a})\n" for folder in inherited.package_folders]
        files.write_whole(self._site() / "zy_nox_stages_inherited.pth", "".join(lines))
        # The inherited programs, such as torchrun, must see the project too, so they get our Python.
        for name, target in inherited.scripts.items() if self._place.scripts == "bin" else ():
            found = re.fullmatch(r"([\w.]+)\s*:\s*([\w.]+)(\s*\[.*)?", target)
            script = self._folder / "bin" / os.path.basename(name)
            if found and not script.exists():
                files.write_whole(script, _SCRIPT.format(python=f'"{self.python}"', module=found[1], function=found[2]))
                script.chmod(0o755)

    def add_hook(self) -> None:
        """Last of the .pth files, so that an editable project can be found when it runs."""
        files.write_whole(self._site() / "_nox_stages_hook.py", HOOK.read_bytes())
        files.write_whole(self._site() / "zz_nox_stages.pth", "import _nox_stages_hook\n")

    def _run(self, step: Step) -> None:
        place, plan = self._place, self._plan
        if self._folder.exists():
            files.remove(self._folder / "build")
            self._write(
                "setuptools.cfg",
                ["[build]", f"build_base = {place.inside(self._folder / 'build').replace('%', '%%')}"],
            )
        # With no isolation the build runs its tools, such as cmake and ninja, from the environment.
        prepend = {"PATH": place.inside(self._folder / place.scripts)}
        with console.working(step.purpose) as progress:
            left = self._deadline - time.monotonic()
            done = run_tool(
                place,
                [place.uv(), *step.words],
                self._env,
                left,
                prepend=prepend,
                on_output=lambda data: progress(self._redactor.data(data)),
            )
        for warning in re.findall(r"^warning: .*", done.output, re.M) if done.ok else ():
            console.warn(self._redactor.text(f"uv's {warning}"))
        if not done.ok:
            console.relay(self._redactor.text(f"$ uv {shlex.join(step.words)}\n{done.output[-20_000:]}\n").encode())
            if done.status is None:
                raise StageError(
                    f"{step.purpose} was stopped at `install.timeout` ({plan.settings.timeout:g} s). "
                    "Raise it if the build needs longer."
                )
            lock = f" If {plan.lock} is out of date, run `uv lock`." if plan.lock else ""
            raise StageError(f"{step.purpose} failed: uv {done.how}, and its output above says why.{lock}")
