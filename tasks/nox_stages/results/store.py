"""The run folders in stage-results/runs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nox_stages.plan.run_id import RunId
from nox_stages.project.project import Project
from nox_stages.results.migration import migrated
from nox_stages.results.record import FORMAT, Run
from nox_stages.settings.matrix import Variant
from nox_stages.settings.model import Stage
from nox_stages.util import console, files, locks, quoting
from nox_stages.util.errors import StageError

RECORD, DATA, JUNIT, LOGS, SOURCES = "run.json", "coverage.db", "junit.xml", "logs", "sources"
ARTIFACTS, AFFECTED = "artifacts", "affected"
LARGEST_RECORD = 256 * files.MEGABYTE


class _Version(msgspec.Struct):
    format: int


def runs_folder(project: Project) -> Path:
    return project.results / "runs"


def affected_file(project: Project, run_id: str) -> Path:
    """The evidence for selecting tests. It is apart from the run folder, which CI uploads and each run replaces."""
    return project.results / AFFECTED / run_id


def is_described(project: Project, run: Run) -> bool:
    """Whether the settings still have the run's variant, or the one that the shell or `-P` overrode."""
    settings = project.settings
    if run.stage not in settings.rows:
        return False
    variant, variants = variant_of(run), settings.variants(run.stage)
    return variant in variants or (
        run.overridden and any((other.deps, other.matrix) == (variant.deps, variant.matrix) for other in variants)
    )


def run_folders(project: Project) -> list[Path]:
    folder = runs_folder(project)
    if not folder.is_dir():
        return []
    return sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))


def parse(data: bytes) -> Run:
    try:
        if (version := msgspec.json.decode(data, type=_Version).format) > FORMAT:
            raise StageError(f"its {RECORD} has format {version}, which needs a newer nox-stages")
        return migrated(msgspec.json.decode(data, type=Run))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise StageError(f"its {RECORD} is damaged ({error})") from None


def read(folder: Path) -> Run:
    if not (folder / RECORD).is_file():
        raise StageError(f"it has no {RECORD}")
    return parse(files.read_bytes(folder / RECORD, LARGEST_RECORD))


def write(folder: Path, run: Run) -> None:
    files.write_atomic(folder / RECORD, msgspec.json.format(msgspec.json.encode(run), indent=1) + b"\n")


def _lock_file(project: Project, folder: Path) -> Path:
    return project.work_dir / "locks" / f"{folder.parent.name}-{folder.name}.lock"


@contextmanager
def claim(project: Project, folder: Path, patience: float) -> Iterator[None]:
    """Keep other runs out of a run folder."""
    files.make_ignored_folder(project.results)
    with locks.exclusive(_lock_file(project, folder), f"another Nox that is running {folder.name}", patience):
        yield


def results_of(project: Project, earlier: Run | None, run_id: RunId) -> list[Run]:
    """The runs with results that a new one of this id would replace: the earlier one, or its shards."""
    runs = [earlier] if earlier else []
    for folder in run_folders(project) if not run_id.shard else ():
        if run_id.has_shard_named(folder.name):
            with suppress(StageError):
                runs.append(read(folder))
    return [run for run in runs if run.tests or run.problems]


def variant_of(run: Run) -> Variant:
    inputs, size = run.inputs, run.inputs.variant_world_size
    return Variant(
        run.stage,
        inputs.python,
        inputs.deps,
        "devices" if isinstance(size, str) else size,
        tuple(inputs.matrix.items()),
    )


def stage_of(project: Project, run: Run) -> Stage:
    """The settings that a run would have now. The top-level ones, if its stage is gone."""
    settings = project.settings
    return settings.row(variant_of(run), run.inputs.label).stage if run.stage in settings.rows else settings.defaults


def _supersedes(project: Project, whole: Run, folder: Path) -> bool:
    assert whole.id_parts
    try:
        other = read(folder)
    except StageError:
        return whole.id_parts.has_shard_named(folder.name)
    if (other.stage, other.inputs.label) != (whole.stage, whole.inputs.label):
        return False
    is_its_shard = other.id_parts is not None and other.id_parts.whole == whole.id_parts
    is_same_environment = replace(variant_of(other), world_size=None) == replace(variant_of(whole), world_size=None)
    is_listed = variant_of(other) in project.settings.variants(whole.stage)
    # Such as the try in a container, before `--stage-host`.
    is_failed_try = not other.finished and variant_of(other) == variant_of(whole)
    return is_its_shard or is_failed_try or (other.overridden and is_same_environment) or not is_listed


def remove_superseded(project: Project, whole: Run) -> None:
    """A whole run replaces its shards and unfinished tries, and runs that the settings do not describe."""
    from filelock import FileLock, Timeout

    for folder in run_folders(project):
        is_sibling = folder.name != whole.id and folder.name.startswith(f"{whole.stage}_py")
        if is_sibling and _supersedes(project, whole, folder):
            # A run that is going on in another terminal keeps its folder.
            with suppress(Timeout), FileLock(_lock_file(project, folder), timeout=0):
                console.say(f"removing {folder.name}, which this run supersedes")
                files.remove(folder)


def command_for(
    session: str, *, shard: tuple[int, int] | None = None, label: str | None = None, args: tuple[str, ...] = ()
) -> str:
    options = list(args)
    if shard:
        options += ["--stage-shard", f"{shard[0]}/{shard[1]}"]
    if label:
        options += ["--stage-label", label]
    # Nox's names hold single quotes, which POSIX quoting would make hard to read.
    is_tame = "(" in session and not set(session) & set('"$`\\!')
    command = f'nox -s "{session}"' if is_tame else f"nox -s {quoting.join([session])}"
    return f"{command} -- {quoting.join(options)}" if options else command


def command_to_repeat(run: Run) -> str:
    args = ("--stage-host",) if run.inputs.host else ()
    return command_for(run.session, shard=run.inputs.shard, label=run.inputs.label, args=args)
