"""Finds secrets, and hides them in text and in output that arrives in pieces.

A secret is a known value, or a credential in any URL. Both are looked for in the text without its colour codes.
"""

import codecs
import json
import re
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator

from nox_stages_agent.protocol.job import HIDDEN

Span = tuple[int, int]

_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY|AUTH|JWT)(_|$)"
    r"|(_KEY|_PAT|_PASS|_DSN|_PWD|TOKEN|SECRET|PASSWORD)$",
    re.I,
)
_LONGEST_CREDENTIAL = 4096
_TEMPLATE = r"(?:\w+:)?\$?\{\w+\}(?::\$?\{\w+\})?@"  # as in f"https://{user}:{password}@host"
_LOGIN = rf"://(?!git@|{_TEMPLATE})([^/\s'\"]{{1,{_LONGEST_CREDENTIAL}}})"
_PARAMETER = (
    r"[?&](?i:(?:access_|api_|auth_|private_)?token|password|passwd|(?:client_)?secret|api_?key)=(?!=)"
    rf"([^&\s'\"\\<>(){{}}]{{1,{_LONGEST_CREDENTIAL}}})"
)
_URL_LOGIN, _URL_PARAMETER = re.compile(_LOGIN + "@"), re.compile(_PARAMETER)
_OPEN_LOGIN = re.compile(_LOGIN + r"\Z")
_TOKEN = re.compile(r"\w+", re.ASCII)
_ID_ENDING = re.compile(r"\](#[0-9a-f]{4})?\Z")
_ESCAPE = re.compile(r"\x1b\[[0-9;:?]*[A-Za-z]|\x1b\(B")
_OPEN_ESCAPE = re.compile(r"\x1b(\[[0-9;:?]{0,64}|\()?\Z")
_SHORTEST = 6  # hiding every "1" or "true" would make logs unreadable, and protect nothing
_SHORTEST_START = 12  # of a token that was cut without dots, as in the name of a `tmp_path`
_DOTS = "..."  # pytest puts them in place of the middle of a long value
_LONGEST_END = 120  # that pytest shows of a value


def _in_urls(text: str) -> Iterator[Span]:
    if "@" in text:
        yield from (found.span(1) for found in _URL_LOGIN.finditer(text))
    if "?" in text or "&" in text:
        yield from (found.span(1) for found in _URL_PARAMETER.finditer(text))


def looks_secret(name: str, value: str) -> bool:
    is_switch = name == "HF_HUB_DISABLE_IMPLICIT_TOKEN"
    return bool(_SECRET_NAME.search(name.replace("-", "_")) and not is_switch) or any(_in_urls(value))


def in_arguments(args: Iterable[str]) -> list[str]:
    """The values of options such as `--api-token=...` and `--env=HF_TOKEN=...` on a command line."""
    found, takes_next = [], False
    for arg in args:
        if takes_next and not arg.startswith("-"):
            found.append(arg)
        takes_next = arg.startswith("-") and "=" not in arg and looks_secret(arg.lstrip("-"), "")
        pieces = arg.split("=")
        found += ["=".join(pieces[n + 1 :]) for n, name in enumerate(pieces[:-1]) if looks_secret(name.lstrip("-"), "")]
    return found


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap made one."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start < result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        else:
            result.append((start, end))
    return result


def _plain(text: str) -> str:
    return _ESCAPE.sub("", text) if "\x1b" in text else text


def _spellings(value: str) -> Iterator[str]:
    """The parts of a value that are secret by themselves, and how Python, JSON and shells write each."""
    from urllib.parse import unquote  # slow to import, and the supervisor never needs it

    credentials = [value[start:end] for start, end in _in_urls(value)]
    passwords = [login.partition(":")[2] for login in credentials]
    yield from (line.strip() for line in value.splitlines())
    for part in (value.strip(), *credentials, *passwords, *map(unquote, passwords)):
        if len(part) >= _SHORTEST:
            yield from (_plain(part), part.replace("\n", "\r\n"), part.replace("'", "'\"'\"'"))
            yield from (repr(part)[1:-1], ascii(part)[1:-1], json.dumps(part)[1:-1])
            yield repr(part.encode(errors="replace"))[2:-1]


def _occurrences(text: str, part: str, start: int = 0) -> Iterator[int]:
    while (start := text.find(part, start)) >= 0:
        yield start
        start += 1


def _shared_length(one: str, other: str) -> int:
    limit = min(len(one), len(other))
    return next((position for position in range(limit) if one[position] != other[position]), limit)


def _shortened(text: str, secret: str) -> Iterator[Span]:
    """The beginning of a secret before dots, and its end after them."""
    head, reversed_tail = secret[:_LONGEST_END], secret[::-1][:_LONGEST_END]
    for start in _occurrences(text, secret[:_SHORTEST]):
        size = _shared_length(head, text[start : start + len(head)])
        if (dots := text.rfind(_DOTS, start + _SHORTEST, start + size + len(_DOTS))) >= 0:
            yield start, dots
    for last in _occurrences(text, secret[-_SHORTEST:]):
        end = last + _SHORTEST
        size = _shared_length(reversed_tail, text[max(0, end - len(head)) : end][::-1])
        if (dots := text.find(_DOTS, max(0, end - size - len(_DOTS)), last)) >= 0:
            yield dots + len(_DOTS), end


def _locator(text: str) -> Callable[[int], int]:
    """Gives the position in `text` of a character of its plain form."""
    positions, shifts = [0], [0]
    for escape in _ESCAPE.finditer(text):
        positions.append(escape.start() - shifts[-1])
        shifts.append(shifts[-1] + len(escape[0]))
    return lambda position: position + shifts[bisect_right(positions, position) - 1]


def _hide(text: str, spans: list[Span], *, continues: bool = False) -> str:
    """Colour codes inside a span are kept. With `continues`, the first span's stars were already written."""
    if not spans:
        return text
    locate, pieces, done = _locator(text), [], 0
    for number, (start, end) in enumerate(spans):
        first, after = locate(start), locate(end - 1) + 1
        pieces += [text[done:first], "" if continues and not number else HIDDEN, *_ESCAPE.findall(text, first, after)]
        done = after
    return "".join([*pieces, text[done:]])


def without_tag(test: str) -> str:
    """See `Redactor.test_id`."""
    return _ID_ENDING.sub("]", test)


class Redactor:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = frozenset(values)
        self.spellings = {
            spelling for value in self.values for spelling in _spellings(value) if len(spelling) >= _SHORTEST
        }
        self._tokens = [
            spelling for spelling in self.spellings if len(spelling) > _SHORTEST_START and _TOKEN.fullmatch(spelling)
        ]

    def spans(self, plain: str) -> list[Span]:
        """Where the secrets are in a text that has no colour codes."""
        found = [*_in_urls(plain), *self._known_spans(plain)]
        return merged(found) if found else []

    def _known_spans(self, plain: str) -> list[Span]:
        found = [
            (start, start + _shared_length(token, plain[start : start + len(token)]))
            for token in self._tokens
            for start in _occurrences(plain, token[:_SHORTEST_START])
        ]
        has_dots = _DOTS in plain
        for secret in self.spellings:
            if secret in plain:
                found += [(start, start + len(secret)) for start in _occurrences(plain, secret)]
            if has_dots:
                found += _shortened(plain, secret)
        return found

    def text(self, text: str) -> str:
        return _hide(text, self.spans(_plain(text))) if len(text) >= len("://x@") else text

    def data(self, data: bytes) -> bytes:
        """For output that is complete. Output that is still arriving needs a `Stream`."""
        return self.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def test_id(self, test: str) -> str:
        """Only parameters can hold a value. Tests that differ only in a URL's credential get a tag each."""
        name, bracket, rest = test.partition("[")
        parameters = _ID_ENDING.sub("", rest)
        end = rest[len(parameters) :]
        hidden = self.text(parameters)
        if hidden != parameters:
            with_urls = _hide(parameters, merged(self._known_spans(_plain(parameters))))
            if hidden != with_urls:
                end = f"{end}#{zlib.crc32(with_urls.encode(errors='replace')) % 2**16:04x}"
        return name + bracket + hidden + end


class Stream:
    """Redacts one source of output, however its writes are split.

    An ending that may be the start of a secret is held back until the next write. An ending with at most one letter
    or digit is not, so that prompts and progress marks appear at once; if a secret follows, the rest of it is hidden.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._memory = max([_LONGEST_CREDENTIAL, *map(len, redactor.spellings)]) + _LONGEST_END
        self._passed = ""  # the end of what was passed on, as it was before redaction
        self._ends_hidden = False
        self._held = ""

    def feed(self, data: bytes, *, final: bool = False) -> bytes:
        """Returns what can be passed on now. It never ends inside a colour code."""
        text = self._held + self._decoder.decode(data, final)
        open_escape = None if final else _OPEN_ESCAPE.search(text, max(0, len(text) - 70))
        text, rest = (text[: open_escape.start()], open_escape[0]) if open_escape else (text, "")
        plain, offset = self._passed + _plain(text), len(self._passed)
        spans, secret_start = self._redactor.spans(plain), self._open_secret(plain)
        if final:
            cut = len(plain)
            if cut - secret_start >= _SHORTEST:  # the writer ended in the middle of a secret
                spans = merged([*spans, (secret_start, cut)])
        else:
            cut = max(offset, min(secret_start, _open_login(plain)))
        size = len(text) if cut == len(plain) else _locator(text)(cut - offset)
        spans = [(start, end) for start, end in spans if max(start, offset) < min(end, cut)]
        ready = _hide(
            text[:size],
            [(max(start, offset) - offset, min(end, cut) - offset) for start, end in spans],
            continues=self._ends_hidden and bool(spans) and spans[0][0] < offset,
        )
        if cut > offset:
            self._ends_hidden = bool(spans) and spans[-1][1] >= cut
        self._passed = "" if final else plain[max(0, cut - self._memory) : cut]
        self._held = text[size:] + rest
        return ready.encode(errors="surrogateescape")

    def _open_secret(self, plain: str) -> int:
        """Where the ending starts that may turn out to be a known secret, whole or shortened."""
        starts = [len(plain)]
        undotted = plain[:-2] if plain.endswith("..") else plain.removesuffix(".")
        after_dots = plain[-_LONGEST_END:].rpartition(_DOTS)[2] if _DOTS in plain[-_LONGEST_END:] else ""
        for secret in self._redactor.spellings:
            for start in _occurrences(plain, secret[0], max(0, len(plain) - len(secret) - 1)):
                ending, before_dots = plain[start:], undotted[start:]
                may_go_on = ending != secret and secret.startswith(ending) and sum(map(str.isalnum, ending)) > 1
                if may_go_on or (_SHORTEST <= len(before_dots) < len(secret) and secret.startswith(before_dots)):
                    starts.append(start)
                    break
            if len(after_dots) >= _SHORTEST and after_dots in secret[:-1]:
                starts.append(len(plain) - len(after_dots))
        return min(starts)


def _open_login(plain: str) -> int:
    """Where the ending starts that may turn out to be a URL's login. Dots after an address are progress marks."""
    found = None if plain.endswith("..") else _OPEN_LOGIN.match(plain, max(0, plain.rfind("://")))
    return found.start(1) if found else len(plain)
