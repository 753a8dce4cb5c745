"""`ci-prepare`: installs a stage's `ci.system-packages` with the runner's package manager."""

import os
import shlex
import shutil
import sys

from nox_stages.places.host import Host
from nox_stages.places.supervisor import run_tool
from nox_stages.plan.invocation import Invocation
from nox_stages.settings.settings import Row
from nox_stages.util import console
from nox_stages.util.errors import StageError
from nox_stages_agent import system


def _sudo() -> list[str]:
    needs_sudo = sys.platform != "win32" and os.geteuid() != 0
    return ["sudo", "--non-interactive"] if needs_sudo else []


def install_commands(packages: tuple[str, ...]) -> list[list[str]]:
    if not packages:
        return []
    apt = [*_sudo(), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300"]
    managers = {
        "apt-get": [[*apt, "update"], [*apt, "install", "--yes", "--no-install-recommends", *packages]],
        "dnf": [[*_sudo(), "dnf", "install", "--assumeyes", *packages]],
        "brew": [["brew", "install", *packages]],
        "choco": [["choco", "install", "--yes", *packages]],
    }
    for name, steps in managers.items():
        if shutil.which(name):
            return steps
    raise StageError(
        f"this machine has none of {', '.join(managers)}. Install {', '.join(packages)} in a step of `ci.before`."
    )


def _named_rows(invocation: Invocation) -> dict[str, list[Row]]:
    """For each argument that names a stage or a session, its rows on this runner."""
    settings, label = invocation.project.settings, invocation.options.label
    variants = [variant for name in settings.rows for variant in settings.variants(name)]
    named = {
        arg: [
            settings.row(variant, label)
            for variant in variants
            if arg in (variant.stage, settings.session_name(variant))
        ]
        for arg in invocation.options.args
    }
    return {arg: rows for arg, rows in named.items() if rows}


def prepare(invocation: Invocation) -> None:
    if not (named := _named_rows(invocation)):
        raise StageError(
            "name the stage or session whose system packages are to be installed, as in `nox -s ci-prepare -- unit`. "
            f"The stages are {', '.join(invocation.project.settings.stages)}."
        )
    for name, rows in named.items():
        packages = tuple(dict.fromkeys(package for row in rows for package in row.stage.ci.packages_for(system.NAME)))
        if not packages:
            console.say(f"{name} has no `ci.system-packages` for {system.NAME}")
        timeout = max(row.stage.install.timeout for row in rows)
        for command in install_commands(packages):
            console.say(shlex.join(command))
            with console.relaying() as relay:
                done = run_tool(Host(invocation.project), command, dict(os.environ), timeout, on_output=relay)
            if not done.ok:
                raise StageError(f"`{shlex.join(command)}` {done.how}. Check `ci.system-packages`.")
