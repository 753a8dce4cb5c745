"""The jobs that the settings call for. The workflow is written from this list, and the gate demands it."""

import re
from itertools import product

import msgspec

from nox_stages import files
from nox_stages.errors import StageError
from nox_stages.plan.matrix import Cell, cells, session_name
from nox_stages.plan.selection import stages_with_tests
from nox_stages.project.project import Project
from nox_stages.run import store
from nox_stages.settings.model import Container, Stage, listed

_HOSTED = {"linux": "ubuntu-latest", "macos": "macos-latest", "windows": "windows-latest"}
_SYSTEMS = {"ubuntu": "linux", "linux": "linux", "macos": "macos", "windows": "windows"}


class Job(msgspec.Struct, frozen=True):
    id: str
    cell: Cell
    session: str
    runner: tuple[str, ...]
    label: str | None
    shard: tuple[int, int] | None
    image: str | None  # where the whole job runs inside it

    @property
    def title(self) -> str:
        shard = f" {self.shard[0]}/{self.shard[1]}" if self.shard else ""
        return self.session + shard + f" on {self.label}" * bool(self.label)

    @property
    def command(self) -> str:
        return store.command_for(
            self.session, shard=self.shard, label=self.label, words=("--stage-host",) * bool(self.image)
        )


def _suits(runner: tuple[str, ...], stage: Stage) -> bool:
    """A runner whose labels name no system is given the job, and the stage skips itself there if it must."""
    systems = {_SYSTEMS.get(label.lower().partition("-")[0]) for label in runner} - {None}
    return not systems or bool(systems & set(stage.platforms))


def _runners(stage: Stage) -> list[tuple[tuple[str, ...], str | None]]:
    if not stage.ci.runners:
        return [((next(runner for system, runner in _HOSTED.items() if system in stage.platforms),), None)]
    return [(runner, "+".join(runner)) for runner in map(listed, stage.ci.runners) if _suits(runner, stage)]


def stages_in_ci(project: Project) -> list[str]:
    return [name for name in stages_with_tests(project) if project.settings.stages[name].ci.on != ()]


def jobs(project: Project) -> list[Job]:
    found: dict[str, Job] = {}
    for name in stages_in_ci(project):
        stage = project.settings.stages[name]
        if not _runners(stage):
            raise StageError(
                f"none of the `ci.runners` of {name} is on one of its `platforms`. Add one, "
                "or set ci.on = [] to keep it out of CI."
            )
        count = 1 if stage.command else stage.ci.shards
        shards = [(index, count) for index in range(1, count + 1)] if count > 1 else [None]
        image = stage.container.image if stage.ci.in_container and isinstance(stage.container, Container) else None
        for cell, (runner, label), shard in product(cells(name, stage), _runners(stage), shards):
            session = session_name(cell, stage)
            job = Job("", cell, session, runner, label, shard, image)
            plain = re.sub(r"[^a-z0-9]+", "-", re.sub(r"python=|deps=|(?<=w)orld_size=", "", job.title.lower())).strip(
                "-"
            )[:80]
            is_taken = plain in found or plain == "gate"
            identifier = plain + f"-{files.digest(job.title.encode())[:6]}" * is_taken
            found[identifier] = msgspec.structs.replace(job, id=identifier)
    return list(found.values())
