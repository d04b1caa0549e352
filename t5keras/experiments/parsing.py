"""Checks plain values against the schema's types."""

import dataclasses
import math
import operator
import sys
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from t5keras.config import T5Config
from t5keras.errors import InputError, suggest
from t5keras.experiments.schema import Experiment, Model

_BOUNDS = {
    "least": (operator.ge, "at least"),
    "above": (operator.gt, "above"),
    "most": (operator.le, "at most"),
    "below": (operator.lt, "below"),
}
_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def parse(values: Any) -> Experiment:
    """Returns the experiment that nested dicts describe. A key that is null counts as not given."""
    return parse_section(Experiment, values, "")


def parse_section(cls: Any, values: Any, prefix: str) -> Any:
    """Returns the dataclass `cls`. Errors put `prefix` before a key."""
    if not isinstance(values, Mapping):
        raise InputError(
            f"{prefix.rstrip('.') or 'An experiment'} must be a mapping of keys, not {values!r:.60}."
        )
    fields = {field.name: field for field in dataclasses.fields(cls)}
    shape_fields = {field.name: field for field in dataclasses.fields(T5Config)} if cls is Model else {}
    known = {name: field for name, field in {**fields, **shape_fields}.items() if name != "shape"}
    parsed = {}
    for name, value in values.items():
        if name not in known:
            raise InputError(f"{prefix}{name} is no key.{_hint(str(name), list(known), prefix)}")
        if value is not None:
            parsed[name] = _value(known[name], value, prefix + name)
    for name, field in fields.items():
        if dataclasses.is_dataclass(field.type) and name not in parsed:
            parsed[name] = parse_section(field.type, {}, f"{name}.")
    if shape_fields:
        parsed["shape"] = {name: parsed.pop(name) for name in shape_fields if name in parsed}
    return cls(**parsed)


def _hint(name: str, known: list[str], prefix: str) -> str:
    if "\xa0" in name:
        return " It has a no-break space, as web pages have. Retype the spaces."
    for section in dataclasses.fields(Experiment):
        if name in getattr(section.type, "__dataclass_fields__", ()) and f"{section.name}." != prefix:
            return f" Did you mean '{section.name}.{name}'?"
    return suggest(name, known) or f" There are: {', '.join(known)}."


def _value(field: dataclasses.Field, value: Any, key: str) -> Any:
    if dataclasses.is_dataclass(field.type):
        return parse_section(field.type, value, f"{key}.")
    kinds = typing.get_args(field.type) if _is_union(field.type) else (field.type,)
    if int in kinds and isinstance(value, float) and value.is_integer():
        value = int(value)  # As in `steps: 1e6`.
    if float in kinds and type(value) is int and abs(value) <= sys.float_info.max:
        value = float(value)
    bounds = [(*_BOUNDS[name], bound) for name, bound in field.metadata.items()]
    if not _fits(field.type, value) or not all(holds(value, bound) for holds, _, bound in bounds):
        wanted = ", ".join([_describe(field.type), *(f"{words} {bound:,}" for _, words, bound in bounds)])
        raise InputError(f"{key} must be {wanted}, not {value!r:.60}.{_spelling_hint(kinds, value)}")
    return value


def _spelling_hint(kinds: Sequence[Any], value: Any) -> str:
    """Explains a value that YAML took for another type than its writer meant."""
    if (list[str] in kinds) if isinstance(value, list) else (str in kinds):
        return " Put quotes around a text such as '007', 'no' or '{text}'."
    if isinstance(value, str) and (int in kinds or float in kinds) and any(map(str.isdigit, value)):
        return " Write a number without quotes, commas or units, as in 50000, 0.001 or 1e-3."
    return ""


def _is_union(kind: Any) -> bool:
    return typing.get_origin(kind) in (types.UnionType, typing.Union)


def _fits(kind: Any, value: Any) -> bool:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if _is_union(kind):
        return any(_fits(part, value) for part in parts)
    if origin is Literal:
        return value in parts
    if origin in (list, Sequence):
        return isinstance(value, list) and all(_fits(parts[0], item) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(
            isinstance(k, str) and _fits(parts[1], v) for k, v in value.items()
        )
    return kind is Any or (type(value) is kind and (kind is not float or math.isfinite(value)))


def _describe(kind: Any) -> str:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if _is_union(kind):
        return " or ".join(_describe(part) for part in parts if part is not type(None))
    if origin is Literal:
        return f"one of {', '.join(parts)}"
    if origin is dict:
        return "a mapping" if parts[1] is Any else f"a mapping of names to {_describe(parts[1])} each"
    return "a list of texts" if origin in (list, Sequence) else _NAMES[kind]
