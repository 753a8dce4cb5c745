"""`container.name`: a container that someone else started, and that stays up afterwards."""

from nox_stages import console, files
from nox_stages.errors import StageError
from nox_stages.places.container import (
    VERSION_CHECK,
    InContainer,
    lacks_python,
    no_python,
    python_candidates,
)
from nox_stages.places.engine import find_engine
from nox_stages.project.project import Project
from nox_stages.settings.model import Container

_MAY_WRITE = "import os, sys; sys.exit(not os.access(sys.argv[1], os.W_OK))"


def enter(project: Project, container: Container) -> InContainer:
    assert container.name
    engine = find_engine(container)
    details = engine.inspect("container", container.name)
    if details is None or not files.table(details, "State").get("Running"):
        state = "is not running" if details else "does not exist"
        raise StageError(
            f"the container {container.name} {state} in {engine.name}. Start it, or correct `container.name`."
        )
    errors = []
    for python in python_candidates(container):
        answer = engine.ask("exec", details["Id"], python, "-I", "-S", "-c", VERSION_CHECK)
        errors.append(answer.output + answer.errors)
        if answer.ok:
            place = InContainer(project, engine, details, python)
            # It outlives the stage, and importing its packages must not write into them.
            place.exec_options = ("--env=PYTHONDONTWRITEBYTECODE=1",)
            root = place.inside(project.root)
            if not engine.ask("exec", place.id, python, "-I", "-S", "-c", _MAY_WRITE, root).ok:
                raise StageError(
                    f"the container {container.name} may not write to {root}. "
                    "Mount the project read-write, and start the container as its owner or as root (`--user`)."
                )
            # An environment holds the project's path, so it serves only containers that mount it alike.
            place.key += f"-{files.digest(root.encode())[:6]}"
            console.say(f"in the running container {container.name} ({engine.name}), where the project is {root}")
            return place
        if not lacks_python(python, errors[-1]):
            raise StageError(f"cannot run in the container {container.name}: {errors[-1].strip()}")
    raise no_python(f"the container {container.name}", container, errors)
