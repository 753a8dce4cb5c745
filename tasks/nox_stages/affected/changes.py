"""Decides what each changed file can affect."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from nox_stages.affected import conditions, store, watched
from nox_stages.affected.code import Code, module_names, outline_of
from nox_stages.affected.edits import Edit
from nox_stages.affected.impact import Impact
from nox_stages.affected.store import SHARED, Dependencies, Everything, File
from nox_stages.project.file_kinds import is_document
from nox_stages.util import files, fingerprint
from nox_stages.util.fingerprint import Fingerprint

# Python or pytest finds these without anything importing them.
_FOUND_BY_NAME = ("conftest.py", "sitecustomize.py", "usercustomize.py", "__init__.py", "setup.py", "noxfile.py")
_MAX_SEARCHED = 4 * files.MEGABYTE


class Changes:
    """Raises `Everything`. `sees_all_python` is whether every use of the project's Python files leaves a trace."""

    def __init__(
        self, root: Path, recorded: Dependencies, now: Mapping[str, Fingerprint], *, sees_all_python: bool
    ) -> None:
        self._root, self._recorded, self._now, self._sees_all_python = root, recorded, now, sees_all_python
        self._code = Code(root, recorded)
        self.impact = Impact(self._code, recorded)
        self.edits: dict[str, Edit] = {}
        self.needs_collection = False  # whether there may be other tests, or an import may fail
        before = {name: file.fingerprint for name, file in recorded.files.items() if file.fingerprint}
        self.names = sorted(fingerprint.changed(before, now))
        for name in self.names:
            self._file(name, recorded.files.get(name, File()))
        for folder, (digest, contexts) in recorded.listings.items():
            if watched.listing_digest(root / folder) != digest:
                self.impact.hit(contexts, f"the files in {folder} are others")
        self._settle()
        if self.names:
            self._opaque()
        if self.impact.contexts or self.impact.files:
            self.impact.has_state |= bool(recorded.consumers)
            self.impact.hit(recorded.consumers, "it reads a file that another test writes")

    def _verb(self, name: str, file: File) -> str:
        return f"{name} {'was removed' if name not in self._now else 'changed' if file.fingerprint else 'is new'}"

    def _file(self, name: str, file: File) -> None:
        why, is_edit = self._verb(name, file), bool(file.fingerprint) and name in self._now
        self.needs_collection |= not is_edit
        before, now = file.fingerprint, self._now.get(name)
        if before and now and watched.is_executable(before) != watched.is_executable(now):
            raise Everything(f"the mode of {name} changed")
        self._readers(file, why)
        if Path(name).is_absolute() or not name.endswith(".py"):
            if file.is_loaded or file.executed:
                raise Everything(f"{why}, and is code that the tests load")
            if not (file.readers or file.source_readers or is_document(name)):
                raise Everything(f"{why}, and no test is known to read it")
            self.impact.text_mentioned(PurePosixPath(name).name, why)
            if not file.readers:  # whoever lists its folder may look at its size, or pass it to C code
                listers = self._recorded.listings.get(str(PurePosixPath(name).parent), ("", []))[1]
                self.impact.hit(set(listers) - {SHARED}, why)
        elif file.is_loaded:
            self._loaded_python(name, file, why)
        else:
            self._other_python(name, file, why)

    def _readers(self, file: File, why: str) -> None:
        self.impact.hit(set(file.source_readers) - {SHARED}, why)
        self.impact.hit({context for context, _, _ in file.readers}, why)
        # The function that asked for it may have kept what it read.
        for asker, line in {(asker, line) for _, asker, line in file.readers if self._code.has(asker)}:
            if unit := self._code.outline(asker).unit_at(line):
                self.impact.reached(unit, why)

    def _new_outline_source(self, name: str) -> bytes:
        return (self._root / name).read_bytes() if name in self._now else b""

    def _loaded_python(self, name: str, file: File, why: str) -> None:
        if file.packed_text is None:
            raise Everything(f"{why}, and its earlier text is not known")
        self.edits[name] = edit = Edit(
            self._code.outline(name), outline_of(name, self._new_outline_source(name), check=True)
        )
        self.impact.edit(edit)
        if name not in self._now:
            self.impact.names_changed(module_names(name)[-1:], why)
        self.needs_collection |= edit.is_rearranged or any(unit.kind != "body" for unit in (*edit.removed, *edit.added))
        for packed, contexts in file.executed:
            if edit.moved(store.numbers(packed), branch=self._recorded.branch) is None:
                self.needs_collection |= SHARED in contexts
                self.impact.hit(set(contexts) - {SHARED}, why)

    def _other_python(self, name: str, file: File, why: str) -> None:
        """No test has loaded it, but one may now."""
        path = PurePosixPath(name)
        is_elsewhere = path.name in ("conftest.py", "__init__.py") and not any(
            one.is_loaded and PurePosixPath(other).is_relative_to(path.parent)
            for other, one in self._recorded.files.items()
        )
        if (path.name in _FOUND_BY_NAME and not is_elsewhere) or not self._sees_all_python:
            raise Everything(why)
        if not file.fingerprint and self._may_hide_another(path):
            raise Everything(f"{why}, and may hide another module of that name")
        self.needs_collection = True
        if not file.fingerprint or name not in self._now:
            self.impact.names_changed(module_names(name)[-1:], why)
        self.impact.text_mentioned(path.name, why)
        if not file.fingerprint and re.fullmatch(r"test_.*|.*_test", path.stem):  # pytest will import it
            self.impact.edit(Edit(outline_of(name, b""), outline_of(name, self._new_outline_source(name))))

    def _may_hide_another(self, path: PurePosixPath) -> bool:
        module = path.parent if path.stem == "__init__" else path.with_suffix("")
        is_known = module.name in sys.stdlib_module_names or conditions.has_package(
            self._recorded.conditions, module.name
        )
        return is_known and str(module.parent / "__init__.py") not in self._now

    def _settle(self) -> None:
        """A file that a test reads may name code too, as a doctest, a configuration or a pickle does."""
        searched: set[str] = set()
        self.impact.settle()
        while names := self.impact.names.keys() - searched:
            qualified = rb"(?<!\w)(?:%b)[.:]" % b"|".join(re.escape(name.encode()) for name in self._code.packages)
            searched |= names
            words = b"|".join(re.escape(name.encode()) for name in names)
            for name, file in self._recorded.files.items():
                if (
                    file.readers
                    and name in self._now
                    and self._now[name].size <= _MAX_SEARCHED
                    and (self._root / name).is_file()
                ):
                    # Settings that all tests share have many common words, and name code by its module.
                    start = qualified if any(context == SHARED for context, _, _ in file.readers) else rb"(?<!\w)"
                    if found := re.search(rb"%b(%b)(?!\w)" % (start, words), (self._root / name).read_bytes()):
                        self._readers(
                            file, f"{self.impact.names[found[1].decode()]}, and {name} names {found[1].decode()}"
                        )
            self.impact.settle()

    def _opaque(self) -> None:
        for context, why in self._recorded.opaque.items():
            if context != SHARED:
                self.impact.hit([context], f"it {why}, so any change may affect it")
            elif others := [name for name in self.names if not is_document(name)]:
                raise Everything(f"{others[0]} changed, and the stage {why}")
