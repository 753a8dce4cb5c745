"""Decides, after a run, which state of each file its results belong to."""

import zlib
from collections.abc import Mapping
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

    def renew(self, known: Evidence, seen: Mapping[str, str], at_end: Contents, written: set[str]) -> Evidence:
        """`seen` are the digests from before the tests, and `written` the files and folders that those wrote."""
        now = at_end.ignored | at_end.own
        others = [name for name in {*known.files, *seen, *written} if name not in now and name[0] != IN_PLACE]
        now |= self.scanner.digests(others)
        outputs = {name for name in written if name in now and now[name] != seen.get(name)}
        outputs |= {name for name in known.outputs if (self.root / name).exists()}
        files = {}
        for name in {*known.files, *at_end.own, *at_end.ignored, *(seen.keys() - now.keys())}:
            file, digest = known.files.get(name) or File(), now.get(name)
            # An ignored file that nobody uses may be the output of compiled code. Any other was edited meanwhile.
            is_input = name in at_end.own or (name in seen and (name in known.files or digest is None))
            if digest != seen.get(name) and is_input and not is_within(name, outputs):
                digest = _UNKNOWN if name in seen else None
            if digest != file.digest or not file.packed_text:
                file = replace(file, digest=digest, packed_text=self._text(name, file, digest))
            if digest or name in known.files:
                files[name] = file
        listings = {name: (self.scanner.listing_digest(name), users) for name, (_, users) in known.listings.items()}
        return replace(known, files=files, listings=listings, outputs=frozenset(outputs))

    def _text(self, name: str, file: File, digest: str | None) -> bytes | None:
        has_run = bool(file.packed_text or file.lines)
        text = changes.read_as_of(self.root / name, digest) if digest and name.endswith(".py") and has_run else None
        secrets = (spelling.encode(errors="surrogateescape") for spelling in self.redactor.spellings)
        return None if text is None or any(secret in text for secret in secrets) else zlib.compress(text, 1)
