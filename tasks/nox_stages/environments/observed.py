"""What a build was seen to do. The agent's `tools/build_observer` logs it, in each Python that the installer starts."""

import os
from pathlib import Path

import msgspec

from nox_stages.places.place import Place
from nox_stages.project import tree
from nox_stages.util import files

_LOG = "builds.log"
_VERSION_CONTROL = ("git", "hg")
_ASKS_ABOUT_THE_SYSTEM = ("uname", "file", "lsb_release", "ldconfig", "sw_vers")


class Observation(msgspec.Struct, frozen=True, kw_only=True):
    """Of the build of one folder. Paths are relative to that folder."""

    read: frozenset[str] = frozenset()  # or tried to
    executed: frozenset[str] = frozenset()
    wrote: frozenset[str] = frozenset()
    overwrote: frozenset[str] = frozenset()  # those that it wrote without having read them
    asked_git: bool = False
    ran_programs: bool = False  # such as a compiler, of whose reading nothing is known

    def after(self, earlier: "Observation | None") -> "Observation":
        """An incremental build skips steps, and still depends on what they once used."""
        if earlier is None or not earlier.ran_programs:
            return self
        read, executed = self.read | earlier.read, self.executed | earlier.executed
        return msgspec.structs.replace(self, read=read, executed=executed, ran_programs=True)


def start(place: Place, environment: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The variables that have a command's builds logged: those to set, and those to prepend to."""
    if environment.is_dir():
        (environment / _LOG).touch()
    return {"NOX_STAGES_BUILD_LOG": place.inside(environment / _LOG)}, {"PYTHONPATH": place.tool_path("build_observer")}


def take(place: Place, environment: Path, folders: list[Path]) -> dict[Path, Observation]:
    """Reads and removes the log. It has nothing for a folder that was built without Python, or not at all."""
    log = environment / _LOG
    fields = os.fsdecode(log.read_bytes()).split("\0") if log.exists() else []
    log.unlink(missing_ok=True)
    uses: dict[str, list[tuple[str, str]]] = {}
    for folder, kind, path in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
        uses.setdefault(folder, []).append((kind, path))
    wanted = {folder.resolve(): folder for folder in folders}
    found = {}
    for name, records in uses.items():
        built = place.outside(name)
        if built and built.resolve() in wanted:
            found[wanted[built.resolve()]] = _summarize(place, built, records)
    return found


def _summarize(place: Place, folder: Path, records: list[tuple[str, str]]) -> Observation:
    scope = _surroundings(folder)
    paths: dict[str, set[str]] = {"read": set(), "executed": set(), "wrote": set(), "overwrote": set()}
    programs = set()
    for kind, name in records:
        path = place.outside(name)
        if kind == "started":
            programs.add(Path(name).stem.lower())
        elif kind in paths and path and path.is_relative_to(scope):
            if path.is_relative_to(place.project.nox_folder) and not folder.is_relative_to(place.project.nox_folder):
                continue
            relative = files.relative(path, folder)
            paths[kind].add(relative)
            if kind == "wrote" and relative not in paths["read"]:
                paths["overwrote"].add(relative)
    return Observation(
        read=frozenset(paths["read"]),
        executed=frozenset(paths["executed"]),
        wrote=frozenset(paths["wrote"]),
        overwrote=frozenset(paths["overwrote"]),
        asked_git=not programs.isdisjoint(_VERSION_CONTROL),
        ran_programs=bool(programs.difference(_VERSION_CONTROL, _ASKS_ABOUT_THE_SYSTEM)),
    )


def _surroundings(folder: Path) -> Path:
    """The folder beyond which a file is the system's, and no source."""
    if (top := tree.repository(folder)) and folder.is_relative_to(top):
        return top
    return folder.parent if folder.parent != folder.parent.parent else folder
