"""The run folders in stage-results/runs."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from nox_stages import console, files, locks
from nox_stages.errors import StageError
from nox_stages.plan.matrix import Cell, cells
from nox_stages.project.project import Project
from nox_stages.run.record import FORMAT, Run

RECORD, DATA, JUNIT, LOGS, SOURCES = "run.json", "coverage.db", "junit.xml", "logs", "sources"
LARGEST_RECORD = 256 * files.MEGABYTE


class _Version(msgspec.Struct):
    format: int


def runs_folder(project: Project) -> Path:
    return project.results / "runs"


def run_folders(project: Project) -> list[Path]:
    folder = runs_folder(project)
    return (
        sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))
        if folder.is_dir()
        else []
    )


def parse(data: bytes) -> Run:
    try:
        if (version := msgspec.json.decode(data, type=_Version).format) > FORMAT:
            raise StageError(f"its {RECORD} has format {version}, which needs a newer nox-stages")
        return msgspec.json.decode(data, type=Run)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise StageError(f"its {RECORD} is damaged ({error})") from None


def read(folder: Path) -> Run:
    if not (folder / RECORD).is_file():
        raise StageError(f"it has no {RECORD}")
    return parse(files.read_bytes(folder / RECORD, LARGEST_RECORD))


def write(folder: Path, run: Run) -> None:
    files.write_whole(folder / RECORD, msgspec.json.format(msgspec.json.encode(run), indent=1) + b"\n")


@contextmanager
def claim(project: Project, folder: Path, unfinished: Run, patience: float) -> Iterator[None]:
    """Replace a run folder. From the first moment, nothing in it can pass for this run's result."""
    files.own_folder(project.results)
    lock = project.workshop / "locks" / f"{folder.parent.name}-{folder.name}.lock"
    with locks.exclusive(lock, f"another Nox that is running {folder.name}", patience):
        (folder / RECORD).unlink(missing_ok=True)
        files.remove(folder)
        write(folder, unfinished)
        yield


def cell_of(run: Run) -> Cell:
    size = run.inputs.cell_world_size
    return Cell(run.stage, run.inputs.python, run.inputs.deps, "devices" if isinstance(size, str) else size)


def remove_superseded(project: Project, whole: Run) -> None:
    """A whole run stands for its shards, and for runs that the settings do not or no longer describe."""
    described = cells(whole.stage, project.settings.stages[whole.stage])
    for folder in run_folders(project):
        if folder.name == whole.id or not folder.name.startswith(f"{whole.stage}_py"):
            continue
        is_its_shard = folder.name.partition("_shard")[0] == whole.id.partition("_on-")[0]
        try:
            other = read(folder)
        except StageError:
            gone = is_its_shard and folder.name.partition("_on-")[2] == whole.id.partition("_on-")[2]
        else:
            is_overridden = other.overridden and (other.inputs.python, other.inputs.deps) == (
                whole.inputs.python,
                whole.inputs.deps,
            )
            alike = (other.stage, other.inputs.label) == (whole.stage, whole.inputs.label)
            gone = alike and (is_its_shard or is_overridden or cell_of(other) not in described)
        if gone:
            console.say(f"removing {folder.name}, which this run supersedes")
            with suppress(FileNotFoundError):  # a session beside this one was quicker
                files.remove(folder)


def command_for(
    session: str,
    *,
    shard: tuple[int, int] | None = None,
    label: str | None = None,
    words: tuple[str, ...] = (),
) -> str:
    options = [
        *words,
        *(["--stage-shard", f"{shard[0]}/{shard[1]}"] if shard else []),
        *(["--stage-label", label] if label else []),
    ]
    name = f'"{session}"' if "(" in session and not set(session) & set('"$`\\!') else shlex.quote(session)
    return f"nox -s {name}" + f" -- {shlex.join(options)}" * bool(options)


def command_to_repeat(run: Run) -> str:
    return command_for(
        run.session, shard=run.inputs.shard, label=run.inputs.label, words=("--stage-host",) * run.inputs.host
    )
