"""A CI job that the service has started in the stage's image. Its tests see what they would in a local container.

Locally, a stage's variables are laid over the image's. Here Nox's own environment is the image's, plus what the
service, uvx and the job's steps have added, so those additions are taken off again.
"""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase
from glob import glob
from pathlib import Path
from types import MappingProxyType

from nox_stages.places.container import no_python, python_candidates
from nox_stages.places.host import Host, is_private_to_nox
from nox_stages.places.place import Place, Variable, with_trusted_checkouts
from nox_stages.places.spec import PlaceRequest, PlaceSpec
from nox_stages.project.project import Project
from nox_stages.settings.container import Container
from nox_stages.settings.model import Stage
from nox_stages.util.arguments import option_values
from nox_stages_agent import redact

_NOT_OF_THE_IMAGE = """
    CI CI_* GITHUB_* RUNNER_* ACTIONS_* INPUT_* GITLAB_* FF_* DOCKER_AUTH_CONFIG SSH_AUTH_SOCK NOX_* NOXSESSION
    UV UV_CACHE_DIR UV_PYTHON_INSTALL_DIR UV_RUN_RECURSION_DEPTH _ PWD OLDPWD SHLVL
""".split()
_GITHUB_HOME = "/github/home"  # the runner puts it in place of the image's


def _not_of_the_image(project: Project, stage: Stage) -> list[str]:
    """Patterns for the service's variables, and for those that the settings give to any job."""
    patterns = list(_NOT_OF_THE_IMAGE)
    for row in project.settings.distinct_rows():
        patterns += [pattern for pattern in row.stage.pass_env if pattern != "*"]
    if stage.source:  # they may hold secrets that were meant for the project's own tests
        for key in ("env", "variables"):
            table = stage.ci.job.get(key)
            patterns += list(table) if isinstance(table, dict) else []
    return patterns


def _with_own_home(variables: dict[str, str]) -> dict[str, str]:
    """The image's home folder. git and downloads keep the logins that the job's steps have stored."""
    if variables.get("HOME") == _GITHUB_HOME and sys.platform != "win32":
        import pwd

        variables["HOME"] = next((user.pw_dir for user in pwd.getpwall() if user.pw_uid == os.getuid()), _GITHUB_HOME)
        for name, file in {"GIT_CONFIG_GLOBAL": ".gitconfig", "NETRC": ".netrc"}.items():
            if os.path.exists(f"{_GITHUB_HOME}/{file}"):
                variables.setdefault(name, f"{_GITHUB_HOME}/{file}")
        # The job runs as root, and would miss what the image's own user installed with `pip install --user`.
        user_bases = {Path(folder).parents[1] for folder in glob("/home/*/.local/lib/python*")}
        if len(user_bases) == 1:
            variables.setdefault("PYTHONUSERBASE", str(user_bases.pop()))
    return variables


def image_variables(project: Project, stage: Stage, container: Container, shell: Mapping[str, str]) -> dict[str, str]:
    added = _not_of_the_image(project, stage)
    variables = {}
    for name, value in shell.items():
        is_added = any(fnmatchcase(name, pattern) for pattern in added)
        if not (is_added or redact.looks_secret(name, value)):
            variables[name] = value
    folders = shell.get("PATH", os.defpath).split(os.pathsep)
    variables["PATH"] = os.pathsep.join(folder for folder in folders if not is_private_to_nox(folder))
    for assignment in option_values(container.options, "--env", "-e"):  # GitLab takes no options for a container
        name, equals, value = assignment.partition("=")
        if equals:
            variables[name] = value
    return _with_own_home(variables)


class JobContainerSpec(PlaceSpec):
    shares_host_programs = True
    loopback_interface = "lo"

    def __init__(self, stage: Stage, container: Container) -> None:
        self._stage, self._container = stage, container

    @property
    def has_own_python(self) -> bool:
        return True

    @property
    def description(self) -> str:
        return f"this CI job's container: {self._container.image}"

    @property
    def identity(self) -> object:
        return self._container

    @property
    def image(self) -> str | None:
        return self._container.image

    def keeps(self, name: str) -> bool:
        return name.startswith("PYTHON")

    def open(self, request: PlaceRequest) -> AbstractContextManager[Place]:
        return nullcontext(JobContainer(request.project, self._stage, self._container))

    def preview(self, request: PlaceRequest, cwd: Path, passed: Sequence[str]) -> tuple[Place, list[str]]:
        return JobContainer(request.project, self._stage, self._container), []

    def for_replay(self, image: str, image_id: str) -> tuple[PlaceSpec, str | None]:
        return self, None


class JobContainer(Host):
    installer_defaults = MappingProxyType({"UV_PYTHON_DOWNLOADS": "never"})  # it would lack the image's packages

    def __init__(self, project: Project, stage: Stage, container: Container) -> None:
        super().__init__(project)
        self._container = container
        self._variables = image_variables(project, stage, container, os.environ)

    def translate_variables(self, given: Mapping[str, Variable]) -> dict[str, str]:
        return {
            name: self._variables.get(name, variable.value) if variable.describes_host else variable.value
            for name, variable in given.items()
        }

    def trusting_git(self, variables: dict[str, str]) -> dict[str, str]:
        return with_trusted_checkouts(variables, self._variables)

    def supervisor(self, env: Mapping[str, str]) -> tuple[list[str], Mapping[str, str]]:
        return super().supervisor(self._variables)

    def own_python(self) -> str:
        for name in python_candidates(self._container):
            if found := shutil.which(name, path=self._variables["PATH"]):
                return found
        raise no_python(f"the image {self._container.image}", self._container, [])

    def default_python(self) -> str:
        return self.own_python()
