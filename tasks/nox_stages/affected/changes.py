"""How the files differ from those that the evidence is of."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from nox_stages.affected import edits
from nox_stages.affected.evidence import IN_PLACE, Evidence, File
from nox_stages.project.contents import Contents, Scanner, split_digest
from nox_stages.util import files


class Change(msgspec.Struct, frozen=True):
    name: str
    verb: Literal["changed", "was added", "was removed"] = "changed"
    edit: edits.Edit | None = None  # None where all of the file counts as changed

    def __str__(self) -> str:
        return f"{self.name} {self.verb}"


class Changes(msgspec.Struct, frozen=True):
    digests: dict[str, str]  # of all files, as they are now
    files: list[Change] = []
    folders: list[str] = []  # that were listed, and have other names in them now
    is_rebuilt: bool = False


def read_as_of(path: Path, digest: str) -> bytes | None:
    """The file's bytes, unless it has changed since it had this digest."""
    with suppress(OSError):
        text = path.read_bytes()
        if files.digest(text) == split_digest(digest)[0]:
            return text
    return None


def _edit(root: Path, name: str, old: File, digest: str) -> edits.Edit | None:
    old_text = old.text
    if old_text is None or old.digest is None or split_digest(old.digest)[1] != split_digest(digest)[1]:
        return None
    new_text = read_as_of(root / name, digest)
    return None if new_text is None else edits.compare(old_text, new_text)


def _changed_files(root: Path, recorded: Mapping[str, File], digests: Mapping[str, str]) -> list[Change]:
    changed = []
    for name in sorted({*recorded, *digests}):
        old, digest = recorded.get(name) or File(), digests.get(name)
        if old.digest == digest:
            continue
        if digest is None:
            changed.append(Change(name, "was removed"))
        elif old.digest is None:
            changed.append(Change(name, "was added"))
        else:
            changed.append(Change(name, edit=_edit(root, name, old, digest)))
    return changed


def since(evidence: Evidence, root: Path, scanner: Scanner, contents: Contents) -> Changes:
    digests = contents.ignored | contents.own
    digests |= scanner.digests(name for name in evidence.files if name not in digests and name[0] != IN_PLACE)
    folders = [folder for folder, (digest, _) in evidence.listings.items() if scanner.listing_digest(folder) != digest]
    return Changes(digests, _changed_files(root, evidence.files, digests), folders)
