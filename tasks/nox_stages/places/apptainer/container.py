"""An image that is ready to run."""

import copy
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from nox_stages import launchers
from nox_stages.places import mounts
from nox_stages.places.apptainer import entry, images, program
from nox_stages.places.container import (
    ContainerPlace,
    key_of_image,
    lacks_python,
    no_python,
    python_candidates,
    tool_args,
)
from nox_stages.places.container_spec import UNKNOWN_ID, has_option
from nox_stages.places.mounts import Mount, Mounts
from nox_stages.places.place import Place
from nox_stages.places.spec import PlaceRequest
from nox_stages.settings.container import Container
from nox_stages.settings.model import Stage
from nox_stages.util import console, process
from nox_stages.util.arguments import option_values
from nox_stages.util.errors import StageError
from nox_stages.util.text import strip_escapes

if TYPE_CHECKING:
    from nox_stages.gpus import Grant


class Apptainer(ContainerPlace):
    mount_option = "--bind"

    def __init__(self, request: PlaceRequest, settings: Container, command: str, image: Path, python: str) -> None:
        project, options = request.project, settings.options
        ours = mounts.needed(request, options)
        binds = [bind for value in option_values(options, "--bind", "-B") for bind in value.split(",")]
        self._known_mounts = [*ours, *mounts.in_options(project.root, binds, options)]
        super().__init__(project, Mounts(self._known_mounts), python)
        is_unpacked = image.is_file() and images.sandbox_of(project, image).exists()
        self._program, self.image = command, images.sandbox_of(project, image) if is_unpacked else image
        self._options = ["--cleanenv", *(mount.option for mount in ours), *options]
        if not has_option(options, "--home", "-H", "--no-home"):
            # In the user's own, ~/.local would add to the image's packages.
            home = project.work_dir / "home"
            home.mkdir(exist_ok=True)
            self._options.insert(1, f"--home={home}")
        identity = images.id_of(image) if image.exists() else UNKNOWN_ID
        self.key = key_of_image(identity)
        self.image_id = identity if image.is_file() else None  # a sandbox can change under the same name
        self._programs: dict[str, bool] = {}

    def _exec_args(self, cwd: Path | None = None) -> list[str]:
        return [f"--pwd={self.inside(cwd or self.project.root)}", *self._options, str(self.image)]

    def _exec(self, *args: str) -> list[str]:
        return [self._program, "--quiet", "exec", *self._exec_args(), *args]

    def run(self, *args: str) -> process.ProcessResult:
        try:
            return process.run(self._exec(*args), seconds=self.start_seconds, cwd=self.project.root)
        except process.ProcessError as error:
            raise StageError(f"`{os.path.basename(self._program)} exec` {error}") from None

    def supervisor(self, env: Mapping[str, str]) -> tuple[list[str], Mapping[str, str]]:
        return self._exec(*self.supervisor_args()), os.environ

    def add_shared_folders(self, mount_points: list[tuple[str, int, int]]) -> None:
        """Those that the site's settings mount, such as /scratch: the same file on both sides, at the same path."""
        for path, device, inode in mount_points:
            with suppress(OSError):
                if ((found := os.stat(path)).st_dev, found.st_ino) == (device, inode):
                    self._known_mounts.append(Mount(Path(path), PurePosixPath(path)))
        self.mounts = Mounts(self._known_mounts)

    @contextmanager
    def with_gpus(self, lease: "AbstractContextManager[Grant]") -> Iterator[tuple[Place, "Grant"]]:
        with lease as grant:
            place = copy.copy(self)
            place._options = [*grant.container_options("apptainer"), *self._options]
            yield place, grant

    def entry_for(self, cwd: Path | None = None, passed: Sequence[str] = (), *, with_gpus: bool = False) -> list[str]:
        return entry.command(self._program, self._exec_args(cwd), with_gpus=with_gpus, passed=passed)

    def launcher_place(self, stage: Stage) -> Place:
        launcher = launchers.of(stage)
        if not (launcher.multi_node and launcher.program):
            return self
        # On one machine, the image's own mpirun is the one that matches its MPI library.
        if not launcher.queued and not launcher.spans_machines(stage) and self._has_program(launcher.program):
            return self
        with_gpus = bool(stage.devices) and launcher.allocates_gpus
        return entry.LauncherHost(self.project, self.entry_for(with_gpus=with_gpus))

    def _has_program(self, name: str) -> bool:
        if name not in self._programs:
            self._programs[name] = False
            with suppress(StageError):  # `explain` works without the engine
                self._programs[name] = self.run("/bin/sh", "-c", 'command -v "$0"', name).ok
        return self._programs[name]


def open_image(settings: Container, request: PlaceRequest) -> Apptainer:
    assert settings.image
    command = program.find(settings)
    name, label, errors = os.path.basename(command), f"the image {settings.image}", []
    image = images.fetch(request.project, command, settings.image, request.timeout)
    for python in python_candidates(settings):
        place = Apptainer(request, settings, command, image, python)
        result = place.run(python, *tool_args("check_python", place.tool_path("check_mounts.py")))
        if result.ok:
            place.add_shared_folders(_mount_points(result, label))
            console.say(f"in {label} ({name})")
            return place
        errors.append(cause := strip_escapes(result.output)[-2000:])
        if place.image.is_file() and (why := re.search("failed to open /dev/fuse.*|squashfuse does not .*", cause)):
            console.warn(f"this machine cannot use a mounted SIF ({why[0]}), so {label} is unpacked once")
            images.unpack(request.project, command, image, settings.options, request.timeout)
            return open_image(settings, request)
        if not lacks_python(python, cause):
            raise StageError(f"{name} could not start {label}. {_advice(cause)}\n{cause}")
    raise no_python(label, settings, errors)


def _mount_points(result: process.ProcessResult, label: str) -> list[tuple[str, int, int]]:
    try:
        return list(json.loads(result.stdout))
    except ValueError:
        raise StageError(
            f"{label} prints something whenever it starts, and nox-stages needs its standard output. "
            f"Have its %environment print to standard error.\n{result.stdout[:300]}"
        ) from None


def _advice(error: str) -> str:
    if "capability set" in error:
        return 'Root lacks a capability here, as in another container. Add "--userns" to `container.options`.'
    if "image format not recognized" in error:
        return "`container.image` must be a SIF file, a sandbox folder or a URI such as docker://python:3.12."
    return "Check `container.options`."
