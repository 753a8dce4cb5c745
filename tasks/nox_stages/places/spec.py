"""The interface of a place that is not open yet."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from nox_stages.project.project import Project
from nox_stages.settings.model import Stage

if TYPE_CHECKING:
    from nox_stages.places.place import Place


class PlaceRequest(msgspec.Struct, frozen=True, kw_only=True):
    """What a stage needs from its place."""

    project: Project
    stage: str
    timeout: float  # for pulling or building an image
    writable: Path  # the project's folder, or one above it
    readable: Sequence[Path]


class JobAdditions(msgspec.Struct, frozen=True):
    """What a CI service adds to the environment of a job."""

    variables: tuple[str, ...] = ()  # patterns
    home: str | None = None  # in a container, in place of the image's


class NotFetched(Exception):
    """The place cannot be opened without pulling or building it. The message is a note for `doctor`."""


class PlaceSpec(ABC):
    """A place as the settings describe it."""

    shares_host_programs: bool  # if not, it has its own Python, packages and system variables
    loopback_interface: str | None

    @property
    @abstractmethod
    def description(self) -> str:
        """For `explain`."""

    @property
    def has_own_python(self) -> bool:
        """Whether its Python and packages are an image's, and not this machine's."""
        return not self.shares_host_programs

    def keeps(self, name: str) -> bool:
        """Whether a variable of Nox's own environment reaches the tests, although the stage does not pass it."""
        return False

    @property
    def identity(self) -> object:
        """Equal for specs that open the same place."""
        return type(self)

    @property
    def image(self) -> str | None:
        """The name of the image, for the run record."""
        return None

    @property
    def ci_job_image(self) -> str | None:
        """The image in which a CI service can run the whole job, in place of opening this place."""
        return None

    @property
    def options(self) -> Sequence[str]:
        """The user's arguments for the program that opens the place. Secrets among them are redacted."""
        return ()

    def violations(self, stage: Stage, written: dict[str, object]) -> Iterable[tuple[str, str]]:
        """Pairs of a key and what is wrong with it. `written` is the stage's own table."""
        return ()

    def named_paths(self) -> list[tuple[str, str]]:
        """Pairs of a key and the path that it names, which must exist."""
        return []

    def doctor_lines(self) -> list[str]:
        """What `doctor` says about this machine's support for such places."""
        return []

    @abstractmethod
    def open(self, request: PlaceRequest) -> "AbstractContextManager[Place]":
        """Start or enter the place."""

    def without_fetching(self, project: Project) -> "PlaceSpec":
        """For `doctor`: an equivalent that opens without pulling or building. Raises NotFetched if there is none."""
        return self

    @abstractmethod
    def preview(self, request: PlaceRequest, cwd: Path, passed: Sequence[str]) -> "tuple[Place, list[str]]":
        """For `explain`, without starting anything: a place that knows its paths, and the command that enters it.

        That command takes another as its last arguments, and gives it the shell's variables named in `passed`.
        It is empty if the user's shell is in the place already.
        """

    @abstractmethod
    def for_replay(self, image: str, image_id: str) -> "tuple[PlaceSpec, str | None]":
        """The closest match for the place of a recorded run, and what differs. The arguments are untrusted."""


def describe_recorded_image(image: str, image_id: str) -> str:
    return " with id ".join(filter(None, [image or "one that was built there", image_id[:12]]))
