"""`ci-prepare`: installs a stage's `ci.system-packages` with the runner's package manager."""

import os
import shlex
import shutil

from nox_stages import console
from nox_stages.call import Call
from nox_stages.errors import StageError
from nox_stages.places.place import Place
from nox_stages.places.supervisor import run_tool


def _commands(packages: list[str]) -> list[list[str]]:
    sudo = ["sudo", "--non-interactive"] if getattr(os, "geteuid", int)() else []
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300"]
    managers = {
        "apt-get": [[*apt, "update"], [*apt, "install", "--yes", "--no-install-recommends", *packages]],
        "dnf": [[*sudo, "dnf", "install", "--assumeyes", *packages]],
        "brew": [["brew", "install", *packages]],
        "choco": [["choco", "install", "--yes", *packages]],
    }
    for name in filter(shutil.which, managers):
        return managers[name]
    raise StageError(
        f"this machine has none of {', '.join(managers)}. Install {', '.join(packages)} in a step of `ci.before`."
    )


def prepare(call: Call) -> None:
    stages = call.project.settings.stages
    named = [stages[word] for word in call.options.words if word in stages]
    if not named:
        raise StageError("name the stage whose system packages are to be installed, as in `nox -s ci-prepare -- unit`")
    for stage in named:
        for command in _commands(list(stage.ci.system_packages)) if stage.ci.system_packages else ():
            console.say(shlex.join(command))
            done = run_tool(
                Place(call.project), command, dict(os.environ), stage.install.timeout, on_output=console.relay
            )
            if not done.ok:
                raise StageError(f"`{shlex.join(command)}` {done.how}. Check `ci.system-packages`.")
