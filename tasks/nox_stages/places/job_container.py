"""A CI job that the service has started in the stage's image. Its tests see what they would in a local container.

Locally, a stage's variables are laid over the image's. Here Nox's own environment is the image's, plus what the
service, uvx and the job's steps have added, so those additions are taken off again.
"""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from fnmatch import fnmatchcase
from glob import glob
from pathlib import Path
from types import MappingProxyType

from nox_stages.places.container import no_python, python_candidates
from nox_stages.places.host import Host, is_private_to_nox
from nox_stages.places.place import Place, Variable, with_trusted_checkouts
from nox_stages.places.spec import JobAdditions, PlaceRequest, PlaceSpec
from nox_stages.project.project import Project
from nox_stages.settings.container import Container
from nox_stages.settings.model import Stage
from nox_stages.util.arguments import option_values
from nox_stages_agent import redact

_NOT_OF_THE_IMAGE = """
    CI SSH_AUTH_SOCK NOX_* NOXSESSION UV UV_CACHE_DIR UV_PYTHON_INSTALL_DIR UV_RUN_RECURSION_DEPTH _ PWD OLDPWD SHLVL
""".split()


def _not_of_the_image(project: Project, stage: Stage) -> list[str]:
    """Patterns for the variables of Nox and uvx, and for those that the settings give to any job."""
    patterns = list(_NOT_OF_THE_IMAGE)
    for row in project.settings.distinct_rows():
        patterns += [pattern for pattern in row.stage.pass_env if pattern != "*"]
    if stage.source:  # they may hold secrets that were meant for the project's own tests
        for key in ("env", "variables"):
            table = stage.ci.job.get(key)
            patterns += list(table) if isinstance(table, dict) else []
    return patterns


def _own_home(service_home: str) -> dict[str, str]:
    """The image's home folder. git and downloads keep the logins that the job's steps have stored in the other."""
    variables = {}
    if sys.platform != "win32":
        import pwd

        with suppress(KeyError):
            variables["HOME"] = pwd.getpwuid(os.getuid()).pw_dir
    for name, file in {"GIT_CONFIG_GLOBAL": ".gitconfig", "NETRC": ".netrc"}.items():
        if os.path.exists(f"{service_home}/{file}"):
            variables[name] = f"{service_home}/{file}"
    return variables


def _user_base() -> dict[str, str]:
    """The job runs as root, and would miss what the image's own user installed with `pip install --user`."""
    bases = {Path(folder).parents[1] for folder in glob("/home/*/.local/lib/python*")}
    return {"PYTHONUSERBASE": str(bases.pop())} if len(bases) == 1 and not glob("/root/.local/lib/python*") else {}


def _image_variables(project: Project, stage: Stage, container: Container, job: JobAdditions) -> dict[str, str]:
    added = [*job.variables, *_not_of_the_image(project, stage)]
    variables = {}
    for name, value in os.environ.items():
        is_added = any(fnmatchcase(name, pattern) for pattern in added)
        if not (is_added or redact.looks_secret(name, value)):
            variables[name] = value
    variables["PATH"] = os.pathsep.join(folder for folder in os.get_exec_path() if not is_private_to_nox(folder))
    if job.home and variables.get("HOME") == job.home:
        variables = _user_base() | variables | _own_home(job.home)
    for assignment in option_values(container.options, "--env", "-e"):  # not every service takes these options
        name, equals, value = assignment.partition("=")
        if equals:
            variables[name] = value
    return variables


class JobContainerSpec(PlaceSpec):
    shares_host_programs = True
    loopback_interface = "lo"

    def __init__(self, stage: Stage, container: Container, job: JobAdditions) -> None:
        self._stage, self._container, self._job = stage, container, job

    def _place(self, project: Project) -> Place:
        variables = _image_variables(project, self._stage, self._container, self._job)
        return JobContainer(project, self._container, variables)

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
        return nullcontext(self._place(request.project))

    def preview(self, request: PlaceRequest, cwd: Path, passed: Sequence[str]) -> tuple[Place, list[str]]:
        return self._place(request.project), []

    def for_replay(self, image: str, image_id: str) -> tuple[PlaceSpec, str | None]:
        return self, None


class JobContainer(Host):
    installer_defaults = MappingProxyType({"UV_PYTHON_DOWNLOADS": "never"})  # it would lack the image's packages

    def __init__(self, project: Project, container: Container, variables: dict[str, str]) -> None:
        super().__init__(project)
        self._container = container
        self._variables = variables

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
