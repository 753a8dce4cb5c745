"""Gives each measured file the name that it has in any checkout, so that a run folder is self-contained."""

import os
import re
import tempfile
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from nox_stages.coverage_data import scope
from nox_stages.coverage_data.sources import Snapshot, read_source, text_digest
from nox_stages.environments.context import StageContext
from nox_stages.places.supervisor import run_tool
from nox_stages.project import generated_files
from nox_stages.util import files

_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\](.*)")
_SCRATCH = re.compile(r"pytest-of-.*|tmp\w{8}")


class Names:
    def __init__(self, context: StageContext, measured: list[str], work: Path, snapshot: Snapshot) -> None:
        self._context, self._root = context, context.place.project.root
        config = scope.config(context.plan)
        self._alias, self._omits = config.aliases(), config.matcher("run:omit")
        self._originals = {copy: original for copy, original in scope.installed_copies(context).items() if original}
        self._on_host = self._host_paths(measured, work)
        self.of: dict[str, str] = {}  # by the path that was measured
        self.carried: dict[str, Path] = {}  # files that no checkout has, so the run folder gets a copy
        for path in measured:
            self._assign_name(path)
        found = {name: snapshot.digest(str(self.carried.get(name, name))) for name in self.of.values()}
        self.digests = {name: digest for name, (digest, _) in found.items()}
        self.masks = {name: masks for name, (_, masks) in sorted(found.items()) if masks}
        own = [name for name in self.digests if name not in self.carried and not name.startswith("../")]
        generated = generated_files.among(context.place.project, own, is_listed=snapshot.has)
        self.carried |= {name: self._root / name for name in generated}
        # Tests make, run and delete files of their own.
        self.of = {path: name for path, name in self.of.items() if self.digests[name]}

    def _host_paths(self, measured: list[str], work: Path) -> dict[str, Path]:
        """Where the host can read each file. Those of an image's own packages are copied out first."""
        place = self._context.place
        found = {path: place.outside(path) for path in measured}
        if unreachable := [path for path, outside in found.items() if outside is None and _INSTALLED.fullmatch(path)]:
            files.write_atomic(work / "fetched/list", "\0".join(unreachable))
            script = place.tool_path("copy_files.py")
            run_tool(place, [place.own_python(), "-I", "-S", script, place.inside(work / "fetched")], {}, 600)
            found |= {path: work / "fetched" / str(number) for number, path in enumerate(unreachable)}
        return {path: host_path for path, host_path in found.items() if host_path}

    def _original(self, path: str) -> Path | None:
        """The checkout's file that an installed one is a copy of."""
        for copy, original in self._originals.items():
            if path == copy or path.startswith((copy + "/", copy + os.sep)):
                return original / path[len(copy) + 1 :]
        aliased = Path(self._alias(str(self._context.place.outside(path) or path)))
        return aliased if self._is_in_checkout(aliased) else None

    def _is_in_checkout(self, path: Path) -> bool:
        project = self._context.place.project
        elsewhere = path.is_relative_to(project.nox_folder) or path.is_relative_to(project.results)
        return (
            path.is_relative_to(self._root)
            and not elsewhere
            and not _INSTALLED.fullmatch(str(path.relative_to(self._root.parent)))
        )

    def _assign_name(self, path: str) -> None:
        host_path, original = self._on_host.get(path), self._original(path)
        if self._omits(str(original or path)):  # the agent drops some patterns, so that installed copies are measured
            return
        if original and (
            host_path is None or host_path == original or text_digest(host_path) in (None, text_digest(original))
        ):
            self.of[path] = original.relative_to(self._root).as_posix()
        elif host_path and (installed := _INSTALLED.fullmatch(path)):
            # A file that the build made keeps its place in the package; one that it changed is another file.
            if original and not original.exists():
                name = original.relative_to(self._root).as_posix()
            else:
                name = "site-packages/" + installed[1].replace("\\", "/")
            self.of[path], self.carried[name] = name, host_path
        elif host_path and self._is_beside_checkout(host_path):
            self.of[path] = Path(os.path.relpath(host_path, self._root)).as_posix()

    def _is_beside_checkout(self, path: Path) -> bool:
        """Source beside the project, as in a monorepo, rather than a test's temporary file."""
        if path.anchor != self._root.anchor or path.is_relative_to(self._root):
            return False
        shared = Path(os.path.commonpath([path, self._root]))
        is_scratch = any(_SCRATCH.fullmatch(part) for part in path.relative_to(shared).parts)
        return not is_scratch and shared != Path(tempfile.gettempdir()).resolve()

    def carry_to(self, folder: Path) -> None:
        for name, host_path in self.carried.items():
            if self.digests[name]:
                files.write_atomic(folder / name, read_source(host_path, self.masks.get(name, ())))

    def archive_to(self, path: Path) -> None:
        """Keep all the other measured files too, for a checkout of the same commit in which they differ."""
        with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            for name in sorted(set(self.of.values()) - self.carried.keys()):
                if not name.startswith("../") and (self._root / name).is_file():
                    archive.writestr(name, read_source(self._root / name, self.masks.get(name, ())))
