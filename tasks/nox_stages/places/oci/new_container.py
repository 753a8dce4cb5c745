"""`container.image` and `container.build`: a container for one stage, which ends with Nox whatever happens."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from nox_stages.places import mounts
from nox_stages.places.container import lacks_python, no_python, python_candidates, tool_args
from nox_stages.places.container_spec import USER_OPTIONS, default_options, has_option
from nox_stages.places.host import Host
from nox_stages.places.oci import images
from nox_stages.places.oci.container import OpenContainer
from nox_stages.places.oci.engine import Engine, find_engine
from nox_stages.places.place import Place
from nox_stages.places.spec import PlaceRequest
from nox_stages.places.supervisor import Supervisor
from nox_stages.project.project import Project
from nox_stages.settings.container import Container
from nox_stages.util import console, files
from nox_stages.util.arguments import option_values
from nox_stages.util.errors import StageError
from nox_stages_agent.protocol.nox_messages import Hold

if TYPE_CHECKING:
    from nox_stages.gpus import Grant

_MORE_GPUS = r"--privileged(?!=false)|--gpus|\.com/gpu|/dev/(nvidia|dri|kfd)|/dev:"  # options beside the leased ones


class NewContainer(OpenContainer):
    def __init__(
        self,
        request: PlaceRequest,
        engine: Engine,
        details: dict[str, Any],
        python: str,
        settings: Container,
        lifetime: ExitStack,
    ) -> None:
        super().__init__(request, engine, details, python, _asked_mounts(settings, request))
        self._settings = settings
        self._lifetime = lifetime
        self.has_only_leased_gpus = not re.search(_MORE_GPUS, " ".join(settings.options))

    @contextmanager
    def with_gpus(self, lease: "AbstractContextManager[Grant]") -> Iterator[tuple[Place, "Grant"]]:
        """A container gets its devices when it starts, so another one of the same image replaces this one."""
        self._lifetime.close()
        with lease as grant, start(self._settings, self.request, grant, self.image_id) as place:
            yield place, grant


class _FirstProcess(Host):
    """Starts a supervisor as a new container's first process, through the engine's `run` command."""

    start_seconds = OpenContainer.start_seconds

    def __init__(self, project: Project, command: list[str]) -> None:
        super().__init__(project)
        self._command = command

    def supervisor(self, env: Mapping[str, str]) -> tuple[list[str], Mapping[str, str]]:
        main = mounts.target_of(self.agent / "__main__.py")
        return [*self._command, *tool_args("check_python", str(main))], os.environ

    def describe_supervisor_exit(self, status: int | None, errors: str) -> str:
        return errors or f"the engine ended with status {status}"


def _asked_mounts(container: Container, request: PlaceRequest) -> list[mounts.Mount]:
    """The stage's own and the user's. A volume whose source is no path belongs to the engine."""
    options = container.options
    volumes = [volume for volume in option_values(options, "--volume", "-v") if re.match(r"([/.]|\w:[\\/]).*:", volume)]
    return [*mounts.needed(request, options), *mounts.in_options(request.project.root, volumes, options)]


def run_options(container: Container, request: PlaceRequest) -> list[str]:
    options = container.options
    return [
        *(mount.option for mount in mounts.needed(request, options)),
        f"--workdir={mounts.target_of(request.project.root)}",
        *default_options(options),
        *options,
    ]


@contextmanager
def start(
    container: Container, request: PlaceRequest, grant: "Grant | None" = None, image_id: str | None = None
) -> Iterator[NewContainer]:
    """Start a container with the devices of `grant`. With `image_id`, nothing is pulled or built."""
    engine = find_engine(container)
    image_id = image_id or images.fetch(request.project, engine, container, request.timeout)
    label = f"the image {container.image or f'built from {container.build}'}"
    options = [*run_options(container, request), *(grant.container_options(engine.name) if grant else ())]
    errors = []
    for python in python_candidates(container):
        name = f"nox-stages-{request.stage}-{os.urandom(4).hex()}"
        run = ["run", "--rm", "--interactive", *options, f"--name={name}", f"--entrypoint={python}", image_id]
        with ExitStack() as lifetime:
            lifetime.callback(engine.run, "rm", "--force", name)  # normally it has removed itself
            after_exit = lifetime.enter_context(ExitStack())  # unwinds once the first process has ended
            first = lifetime.enter_context(Supervisor(_FirstProcess(request.project, [engine.program, *run]), {}))
            try:
                next(first.messages())
            except StageError as error:
                cause = _cause(engine, name, run, str(error))
                errors.append(cause)
                if lacks_python(python, cause):
                    continue
                raise StageError(f"{engine.name} could not start {label}. {_advice(cause)}\n{cause}") from None
            first.order(Hold())
            details = engine.inspect("container", name)
            if details is None:
                raise StageError(f"the container of {label} ended as soon as it started")
            console.say(f"in a new container of {label} ({engine.name}, {image_id.removeprefix('sha256:')[:12]})")
            place = NewContainer(request, engine, details, python, container, lifetime)
            after_exit.callback(_restore_owner_if_killed, first, place, run)
            if has_option(container.options, *USER_OPTIONS):
                place.check_writable()
            else:
                _keep_user_packages(place, image_id)
            yield place
            return
    raise no_python(label, container, errors)


def _keep_user_packages(place: OpenContainer, image_id: str) -> None:
    """As root, Python would miss what the image's own user installed with `pip install --user`."""
    user = str(files.table(place.engine.inspect("image", image_id), "Config").get("User") or "").partition(":")[0]
    if user not in ("", "0", "root") and (base := place.exec_python(tool_args("user_base", user)).stdout.strip()):
        place.exec_options = (f"--env=PYTHONUSERBASE={base}",)


def _cause(engine: Engine, name: str, run: list[str], error: str) -> str:
    """Why a container did not start. podman's service tells the docker client only if the client does not attach."""
    if "unable to upgrade to tcp" not in error:
        return error
    engine.run("rm", "--force", name)
    return engine.run(run[0], "--detach", *run[1:], "-c", "pass").stderr.strip() or error


def _advice(error: str) -> str:
    if re.search("CDI|nvidia.com/gpu|could not select device driver", error):
        return "To pass GPUs it needs NVIDIA's Container Toolkit, and podman also needs `nvidia-ctk cdi generate`."
    if "PermissionError" in error:
        return 'It may not read the project. Under SELinux, add "--security-opt=label=disable" to `container.options`.'
    return "Check `container.options`."


def _restore_owner_if_killed(first: Supervisor, place: OpenContainer, run: list[str]) -> None:
    """Files that root left in the checkout would break the next run, so a second container changes their owner."""
    if not first.done:
        place.engine.run("rm", "--force", place.id)
        place.engine.run(*run, *place.restore_owner_args())
