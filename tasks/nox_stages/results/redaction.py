"""Hides secrets in a run's record. Every text in it is redacted, unless its field is listed here."""

from functools import cache
from typing import Any, Literal, get_origin

from msgspec import Struct, structs

from nox_stages.results.record import Attempt, Inputs, Listed, Measured, Plugins, Problem, Run, TestResult
from nox_stages_agent.redact import Redactor

# Names and digests that later calls look things up by. They come from the project, and never from a test's output.
_VERBATIM: dict[type[Struct], str] = {
    Run: "id id_parts version stage session started cut selection file_names timeline processes schedule census orders",
    TestResult: "logs",
    Problem: "logs",
    Attempt: "file",
    Listed: "where until",
    Measured: "digest sources carried masks scope config_file config_folder",
    Plugins: "modules files",
    Inputs: "python deps variant_world_size matrix backend label withheld python_version packages direct_packages "
    "image image_id devices commit source_commit system digests files files_left",
}
_TEST_IDS = {(TestResult, "id"), (Listed, "test")}


@cache
def _fields(kind: type[Struct]) -> list[tuple[str, bool]]:
    """The fields that can hold free text, and whether each is a test id."""
    return [
        (field.name, (kind, field.name) in _TEST_IDS)
        for field in structs.fields(kind)
        if field.name not in _VERBATIM.get(kind, "").split()
        and field.type not in (int, float, bool)
        and get_origin(field.type) is not Literal
    ]


def redacted_value(value: Any, redactor: Redactor) -> Any:
    if isinstance(value, str):
        return redactor.text(value)
    if isinstance(value, Struct):
        changes = {}
        for name, is_test_id in _fields(type(value)):
            if old := getattr(value, name):
                new = redactor.test_id(old) if is_test_id else redacted_value(old, redactor)
                if new != old:
                    changes[name] = new
        return structs.replace(value, **changes) if changes else value
    if isinstance(value, dict):
        return {redacted_value(key, redactor): redacted_value(item, redactor) for key, item in value.items()}
    if isinstance(value, (tuple, list, set, frozenset)):
        return type(value)(redacted_value(item, redactor) for item in value)
    return value


def redacted(run: Run, redactor: Redactor) -> Run:
    result: Run = redacted_value(run, redactor)
    return result
