"""Explains why a TOML table does not fit its type, naming the key and the values that it takes."""

import json
import re
from typing import Annotated, Any

import msgspec
from msgspec import inspect

from nox_stages.util.errors import did_you_mean

_MAX_LIMIT_SHOWN = 256  # a higher limit is mentioned only when it is exceeded


def explain(data: object, kind: type[msgspec.Struct], where: str) -> str | None:
    """What is wrong with a table that msgspec rejected. `where` prefixes the key."""
    return _error(data, inspect.type_info(kind), where)


def _options(kind: inspect.Type) -> list[inspect.Type]:
    kinds = kind.types if isinstance(kind, inspect.UnionType) else [kind]
    return [option for option in kinds if not isinstance(option, inspect.NoneType)]


def _error(value: Any, kind: inspect.Type, where: str) -> str | None:
    for option in _options(kind):
        if isinstance(value, dict) and isinstance(option, inspect.StructType):
            return _error_in_table(value, option, where)
        if isinstance(value, dict) and isinstance(option, inspect.DictType):
            for key in value:
                if not _fits(key, option.key_type):
                    return f"{where}: the key {key!r} must be {_describe(option.key_type)}"
            errors = (_error(inner, option.value_type, f"{where}.{key}") for key, inner in value.items())
            return next(filter(None, errors), None)
    if _fits(value, kind):
        return None
    written = json.dumps(value, default=str, ensure_ascii=False)
    return f"{where} must be {_describe(kind)}, not {written[:80]}.{_hint(value, kind)}"


def _error_in_table(value: dict[str, Any], kind: inspect.StructType, where: str) -> str | None:
    fields = {field.encode_name: field for field in kind.fields}
    for key, inner in value.items():
        if key not in fields:
            nested = [f"{name}.{key}" for name, field in fields.items() if key in _keys_of(field.type)]
            hint = f" Did you mean {nested[0]}?" if nested else did_you_mean(key, fields, "{}")
            return f"unknown key {where}.{key}." + (hint or f" The keys are {', '.join(sorted(fields))}.")
        if error := _error(inner, fields[key].type, f"{where}.{key}"):
            return error
    missing = [key for key, field in fields.items() if field.required and key not in value]
    return f"{where} needs the key {missing[0]}" if missing else None


def _keys_of(kind: inspect.Type) -> list[str]:
    tables = [option for option in _options(kind) if isinstance(option, inspect.StructType)]
    return [field.encode_name for table in tables for field in table.fields]


def _fits(value: Any, kind: inspect.Type) -> bool:
    match kind:
        case inspect.UnionType():
            return any(_fits(value, option) for option in kind.types)
        case inspect.LiteralType():
            return isinstance(value, str) and value in kind.values
        case inspect.VarTupleType() | inspect.ListType():
            enough = isinstance(value, list) and len(value) >= (kind.min_length or 0)
            return enough and all(_fits(item, kind.item_type) for item in value)
        case inspect.IntType() | inspect.FloatType() | inspect.StrType():
            plain = {inspect.IntType: int, inspect.FloatType: float, inspect.StrType: str}[type(kind)]
            limits = {name: limit for name, limit in msgspec.structs.asdict(kind).items() if limit is not None}
            try:
                msgspec.convert(value, Annotated[plain, msgspec.Meta(**limits)])
            except msgspec.ValidationError:
                return False
            return True
        case inspect.BoolType():
            return isinstance(value, bool)
        case inspect.DateType():
            return bool(re.fullmatch(r"\d{4}-(0[1-9]|1[0-2])-([0-2]\d|3[01])", str(value)))
        case inspect.DictType() | inspect.StructType():
            return isinstance(value, dict)
    return isinstance(kind, inspect.AnyType)


def _describe(kind: inspect.Type) -> str:
    match kind:
        case inspect.UnionType():
            return " or ".join(map(_describe, _options(kind)))
        case inspect.LiteralType():
            return " or ".join(map(json.dumps, kind.values))
        case inspect.VarTupleType() | inspect.ListType():
            items = "one or more items" if kind.min_length else "items"
            return f"a list of {items}, each {_describe(kind.item_type)}"
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            least = f"from {kind.ge:g}" if kind.gt is None else f"above {kind.gt:g}"
            return f"{noun} {least}" + (f" to {kind.le:g}" if kind.le and kind.le <= _MAX_LIMIT_SHOWN else "")
        case inspect.StrType():
            return "a variable's name" if "=" in (kind.pattern or "") else "a string"
        case inspect.BoolType():
            return "true or false"
        case inspect.DateType():
            return "a date such as 2030-01-31"
    return "a table"


def _hint(value: Any, kind: inspect.Type) -> str:
    choices = [
        str(value) for option in _options(kind) if isinstance(option, inspect.LiteralType) for value in option.values
    ]
    if isinstance(value, str) and choices and not value.isdigit():
        return did_you_mean(value, choices)
    limits = [option.le for option in _options(kind) if isinstance(option, (inspect.IntType, inspect.FloatType))]
    if isinstance(value, (int, float)) and limits and limits[0] and value > limits[0] > _MAX_LIMIT_SHOWN:
        return f" The limit is {limits[0]:,.0f}."
    if "\\u0000" in json.dumps(value, default=str):
        return " Remove its null character."
    if _fits([value], kind):
        return " Put it in brackets, one item for each argument or path."
    if not isinstance(value, dict) and _fits([*map(str, value)] if isinstance(value, list) else str(value), kind):
        return " Use quotes."
    return ""
