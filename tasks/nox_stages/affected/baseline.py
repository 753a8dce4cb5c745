"""Decides, after a run, which state of each file its results belong to."""

import posixpath
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from nox_stages.affected import changes
from nox_stages.affected.evidence import IN_PLACE, Evidence, File, is_within
from nox_stages.project.contents import Contents, Scanner
from nox_stages_agent.redact import Redactor

_UNKNOWN = "changed during the run"  # in place of a digest, so that it counts as changed next time


@dataclass
class Baseline:
    root: Path
    scanner: Scanner
    redactor: Redactor
    began_ns: int  # by the file system's own clock

    def renew(self, known: Evidence, seen: Mapping[str, str], at_end: Contents, written: set[str]) -> Evidence:
        """`seen` are the digests from before the tests, and `written` the files and folders that those wrote."""
        now = at_end.ignored | at_end.own
        others = [name for name in {*known.files, *seen, *written} if name not in now and name[0] != IN_PLACE]
        now |= self.scanner.digests(others)
        outputs = {name for name in written if name in now and now[name] != seen.get(name)}
        outputs |= {name for name in known.outputs if (self.root / name).exists()}

        def is_in_doubt(name: str, file: File) -> bool:
            """Whether those who depend on it may have seen something other than it now holds."""
            has_changed = now.get(name) != seen.get(name)
            if is_within(name, outputs):
                return has_changed and name in seen and bool(file.readers or file.seekers)
            if name not in seen:  # it was added meanwhile, or this run is the first to use it
                return name in at_end.own or (
                    name in known.files and (self.root / name).is_file() and self._is_newer(name)
                )
            # An ignored file that nobody uses may be the output of compiled code.
            is_input = name in at_end.own or name in known.files or name not in now
            return is_input and (has_changed or (name in at_end.touched and name not in written))

        files = {}
        for name in {*known.files, *at_end.own, *at_end.ignored, *(seen.keys() - now.keys())}:
            file, digest = known.files.get(name) or File(), now.get(name)
            if is_in_doubt(name, file):
                digest = _UNKNOWN if name in seen else None
            if digest != file.digest or not file.packed_text:
                file = replace(file, digest=digest, packed_text=self._text(name, file, digest))
            if digest or name in known.files:
                files[name] = file
        written_in = {posixpath.dirname(name) or "." for name in written}
        listings = {}
        for folder, (_, users) in known.listings.items():
            was_changed = self._is_newer(folder) and folder not in written_in and not is_within(folder, outputs)
            listings[folder] = (_UNKNOWN if was_changed else self.scanner.listing_digest(folder), users)
        return replace(known, files=files, listings=listings, outputs=frozenset(outputs))

    def _is_newer(self, name: str) -> bool:
        """For what has no digest from before the run."""
        with suppress(OSError, ValueError):
            return (self.root / name).stat().st_mtime_ns > self.began_ns
        return False

    def _text(self, name: str, file: File, digest: str | None) -> bytes | None:
        has_run = bool(file.packed_text or file.lines)
        text = changes.read_as_of(self.root / name, digest) if digest and name.endswith(".py") and has_run else None
        secrets = (spelling.encode(errors="surrogateescape") for spelling in self.redactor.spellings)
        return None if text is None or any(secret in text for secret in secrets) else zlib.compress(text, 1)
