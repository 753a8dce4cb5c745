"""The one error that users see."""

from collections.abc import Iterable


class StageError(Exception):
    """Fails a session with no traceback. The message names the cause and the next step."""


def nearest(word: str, valid: Iterable[str]) -> str:
    """The valid word that a user most likely meant."""
    from difflib import get_close_matches

    matches = get_close_matches(word.lower().replace("_", "-"), list(valid), n=1, cutoff=0)
    return matches[0] if matches else ""
