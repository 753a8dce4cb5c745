"""The commits at which the workflow uses actions. One that the project, or its bot, has moved forward is kept."""

import re
from typing import NamedTuple


class Pin(NamedTuple):
    ref: str
    version: str


# By commit, because a tag can be moved.
ACTIONS = {
    "actions/checkout": Pin("df4cb1c069e1874edd31b4311f1884172cec0e10", "v6.0.3"),
    "astral-sh/setup-uv": Pin("08807647e7069bb48b6ef5acd8ec9567f424441b", "v8.1.0"),
    "actions/cache": Pin("27d5ce7f107fe9357f9df03efb73ab90386fccae", "v5.0.5"),
    "actions/upload-artifact": Pin("043fb46d1a93c77aae656e7c1c64a875d1fc6a0a", "v7.0.1"),
    "actions/download-artifact": Pin("3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c", "v8.0.1"),
    "mamba-org/setup-micromamba": Pin("d7c9bd84e824b79d2af72a2d4196c7f4300d3476", "v3.0.0"),
    "prefix-dev/setup-pixi": Pin("5185adfbffb4bd703da3010310260805d89ebb11", "v0.9.6"),
}
_USES = re.compile(
    r"""^(?P<key>[ -]+uses: +)["']?(?P<action>[\w.-]+/[\w./-]+)@(?P<ref>[\w./+-]+)["']? *(?:# *(?P<version>\S+).*)?$""",
    re.MULTILINE,
)
_FROM_SETTINGS = "# Pinned in the settings: "


def repository_of(action: str) -> str:
    return "/".join(action.split("/")[:2])


def _numbers(version: str) -> list[int]:
    found = re.fullmatch(r"v?(\d+(?:\.\d+)*)", version)
    return [int(number) for number in found[1].split(".")] if found else []


def _is_older(pin: Pin, ours: Pin) -> bool:
    theirs = _numbers(pin.version) or _numbers(pin.ref)
    return bool(theirs) and theirs < _numbers(ours.version)[: len(theirs)]


def applied(text: str, earlier_text: str) -> str:
    """The workflow's text with the pins that are to stay, and each one's version in a comment.

    A step of the project's own has its pin in the settings, which a bot does not know. The file ends with a note of
    those, and while the settings still agree with the note, the pin in the file is the newer one.
    """
    earlier: dict[str, list[Pin]] = {}
    for use in _USES.finditer(earlier_text):
        earlier.setdefault(use["action"], []).append(Pin(use["ref"], use["version"] or ""))
    written: dict[str, list[str]] = {}
    for use in _USES.finditer(text):
        written.setdefault(use["action"], []).append(use["ref"])
    # Where an action is used as often as before, each use goes by its own earlier pin.
    paired = {action: iter(pins) for action, pins in earlier.items() if len(pins) == len(written.get(action, ()))}
    notes: dict[str, None] = {}

    def with_pin(use: re.Match[str]) -> str:
        action, ours = use["action"], ACTIONS.get(repository_of(use["action"]))
        theirs = [next(paired[action])] if action in paired else earlier.get(action, [])
        if ours and use["ref"] == ours.ref:
            # Other pins of this action in the settings are no bot's doing.
            moved = [pin for pin in theirs if pin.ref not in written[action] and not _is_older(pin, ours)]
            pin = moved[0] if moved and ours.ref not in {pin.ref for pin in theirs} else ours
        else:
            note = f"{_FROM_SETTINGS}{action}@{use['ref']}\n"
            notes[note] = None
            is_moved = note in earlier_text and len({pin.ref for pin in theirs}) == 1
            pin = theirs[0] if is_moved else Pin(use["ref"], "")
        return f"{use['key']}{action}@{pin.ref}" + (f" # {pin.version}" if pin.version else "")

    return _USES.sub(with_pin, text) + "".join(notes)
