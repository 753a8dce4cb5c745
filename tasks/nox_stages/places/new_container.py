"""`container.image` and `container.build`: a container for one stage, which ends with Nox whatever happens."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nox_stages import console
from nox_stages.errors import StageError
from nox_stages.places.container import (
    VERSION_CHECK,
    InContainer,
    lacks_program,
    no_python,
    python_candidates,
)
from nox_stages.places.engine import Engine, find_engine
from nox_stages.places.images import image_id
from nox_stages.places.place import Place
from nox_stages.places.supervisor import Supervisor
from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages.settings.model import listed

if TYPE_CHECKING:
    from nox_stages.gpus import Grant

_SHARED_MEMORY = "8g"  # the engines' 64 MB kills data loaders, and memory is taken only as it is used
_INSTALLER_PATHS = ("UV_FIND_LINKS", "UV_CONSTRAINT", "UV_OVERRIDE", "UV_BUILD_CONSTRAINT", "UV_CONFIG_FILE")


class _Start(Place):
    """The way to the container's first process: a supervisor that only waits for its pipe to close."""

    def __init__(self, project: Project, command: list[str]) -> None:
        super().__init__(project)
        self._command = command

    def supervisor(self, env: Mapping[str, str]) -> tuple[list[str], Mapping[str, str]]:
        start = f"{VERSION_CHECK}; import runpy; runpy.run_path(sys.argv.pop(), run_name='__main__')"
        return [*self._command, "-I", "-S", "-c", start, _target(self.agent / "__main__.py")], os.environ

    def why_it_stopped(self, status: int | None, errors: str) -> str:
        return errors or f"the engine ended with status {status}"


def _target(path: Path) -> str:
    """The host's own path, so that tracebacks and editable installs mean the same on both sides."""
    return "/" + path.as_posix().replace(":", "", bool(path.drive)).lstrip("/")


def _mount(path: Path, *flags: str) -> str:
    fields = ["type=bind", f"source={path}", f"target={_target(path)}", *flags]
    return "--mount=" + ",".join(
        '"' + field.replace('"', '""') + '"' if re.search('[,"]', field) else field for field in fields
    )


def _mounts(project: Project, plan: Plan) -> list[str]:
    """The project, and read-only what the installer is told to read elsewhere."""
    install = plan.install.settings
    named = [
        *install.find_links,
        *install.constraints,
        *plan.install.tests.requirements,
        *listed(install.index),
    ]
    for name in _INSTALLER_PATHS:
        named += re.split("[, ]", plan.installer_variables[name].value) if name in plan.installer_variables else []
    paths = {(project.root / path).resolve() for path in named if path and "://" not in path}
    writable = [project.root, *([] if project.workshop.is_relative_to(project.root) else [project.workshop])]
    assert plan.container
    theirs = " ".join(plan.container.options)
    readable = [
        path
        for path in sorted(paths)
        if path.exists() and not project.root.is_relative_to(path) and not path.is_relative_to(project.root)
    ]
    return [
        *map(_mount, writable),
        *(_mount(path, "readonly") for path in readable if str(path) not in theirs),
    ]


def run_options(project: Project, plan: Plan) -> list[str]:
    assert plan.container
    options = plan.container.options

    def given(*names: str) -> bool:
        return any(option.partition("=")[0] in names for option in options)

    return [
        *_mounts(project, plan),
        f"--workdir={_target(project.root)}",
        *([] if given("--shm-size", "--ipc") else [f"--shm-size={_SHARED_MEMORY}"]),
        # The image's own user could not write to the checkout. What root leaves there is handed back.
        *([] if given("--user", "-u", "--userns") else ["--user=0"]),
        *options,
    ]


@contextmanager
def started(project: Project, plan: Plan, grant: "Grant | None") -> Iterator[InContainer]:
    container = plan.container
    assert container
    engine = find_engine(container)
    image = image_id(project, engine, container, plan.stage.install.timeout)
    label = container.image or f"the image built from {container.build}"
    options = [*run_options(project, plan), *(grant.container_options(engine.name) if grant else ())]
    errors = []
    for python in python_candidates(container):
        name = f"nox-stages-{plan.name}-{os.urandom(4).hex()}"
        command = [
            engine.program,
            "run",
            "--rm",
            "--interactive",
            *options,
            f"--name={name}",
            f"--entrypoint={python}",
            image,
        ]
        with _removed_afterwards(engine, name), Supervisor(_Start(project, command), {}) as first:
            try:
                next(first.messages())
            except StageError as error:
                errors.append(str(error))
                if lacks_program(errors[-1]):
                    continue
                raise StageError(
                    f"{engine.name} could not start {label}. Check `container.options`.\n{error}"
                ) from None
            first.order("hold")
            details = engine.inspect("container", name)
            if details is None:
                raise StageError(f"the container of {label} ended as soon as it started")
            console.say(f"in a new container of {label} ({engine.name}, image {image.removeprefix('sha256:')[:12]})")
            yield InContainer(project, engine, details, python)
            return
    raise no_python(label if container.build else f"the image {label}", container, errors)


@contextmanager
def _removed_afterwards(engine: Engine, name: str) -> Iterator[None]:
    try:
        yield
    finally:
        engine.ask("rm", "--force", name)  # normally it has removed itself
