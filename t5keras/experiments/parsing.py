"""Checks plain values against the schema with pydantic, and puts its findings in a user's words.

The schema itself is plain dataclasses, since `--help` reads it and should not wait for pydantic.
"""

import dataclasses
import functools
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pydantic

from t5keras.config import T5Config
from t5keras.errors import InputError, suggest
from t5keras.experiments.schema import Experiment, Model
from t5keras.io.yaml_text import BOOLEAN_WORDS

# Strict, or `steps: true` would be one step.
_CONFIG = pydantic.ConfigDict(strict=True, allow_inf_nan=False)
# What a value must be, by the type of pydantic's error.
_WANTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a number",
    "bool_type": "true or false",
    "string_type": "text",
    "dict_type": "a mapping",
    **dict.fromkeys(("list_type", "sequence_str", "is_instance_of"), "a list"),
    "literal_error": "{expected}",
    "greater_than": "above {gt:,.10g}",
    "greater_than_equal": "at least {ge:,.10g}",
    "less_than": "below {lt:,.10g}",
    "less_than_equal": "at most {le:,.10g}",
}


def parse(values: Any) -> Experiment:
    """Returns the experiment that nested dicts describe. A key that is null counts as not given."""
    return parse_section(Experiment, values, "")


def parse_section(cls: Any, values: Any, prefix: str) -> Any:
    """Returns the dataclass `cls`. Errors put `prefix` before a key."""
    if not isinstance(values, Mapping):
        name = prefix.rstrip(".") or "An experiment"
        raise InputError(f"{name} must be a mapping of keys, not {values!r:.60}.")
    fields, parsed = _fields(cls), {}
    for name, value in values.items():
        if name not in fields:
            raise InputError(f"{prefix}{name} is no key.{_hint(str(name), list(fields), prefix)}")
        if value is not None and not dataclasses.is_dataclass(fields[name].type):
            try:
                parsed[name] = _validator(fields[name]).validate_python(value)
            except pydantic.ValidationError as error:
                raise InputError(_explain(prefix + name, value, error.errors())) from None
    for name, field in fields.items():
        if dataclasses.is_dataclass(field.type):
            section = values.get(name)
            parsed[name] = parse_section(field.type, {} if section is None else section, f"{name}.")
    if cls is Model:
        parsed["shape"] = {name: parsed.pop(name) for name in _fields(T5Config) if name in parsed}
    return cls(**parsed)


def _fields(cls: Any) -> dict[str, dataclasses.Field]:
    fields = dataclasses.fields(cls) + (dataclasses.fields(T5Config) if cls is Model else ())
    return {field.name: field for field in fields if field.name != "shape"}


@functools.cache
def _validator(field: dataclasses.Field) -> pydantic.TypeAdapter:
    kinds = {field.type, *typing.get_args(field.type)}

    def as_meant(value: Any) -> Any:
        if int in kinds and isinstance(value, float) and value.is_integer():
            return int(value)  # As in `steps: 1e6`.
        return BOOLEAN_WORDS.get(value.lower(), value) if bool in kinds and isinstance(value, str) else value

    kind: Any = Annotated[field.type, pydantic.Field(**field.metadata), pydantic.BeforeValidator(as_meant)]
    return pydantic.TypeAdapter(kind, config=_CONFIG)


def _hint(name: str, known: list[str], prefix: str) -> str:
    if "\xa0" in name:
        return " It has a no-break space, as web pages have. Retype the spaces."
    for section in dataclasses.fields(Experiment):
        if name in getattr(section.type, "__dataclass_fields__", ()) and f"{section.name}." != prefix:
            return f" Did you mean '{section.name}.{name}'?"
    return suggest(name, known) or f" There are: {', '.join(known)}."


def _explain(key: str, value: Any, errors: Sequence[Any]) -> str:
    """A union has an error for each of its types. One that found fault with an item came nearest."""
    deepest = max(errors, key=lambda error: len(error["loc"]))
    if deepest["loc"] and isinstance(value, list | dict) and deepest["input"] is not value:
        part = "name" if deepest["loc"][-1] == "[key]" else "value"
        key, value, errors = f"each {part} in {key}", deepest["input"], [deepest]
    wanted = " or ".join(_WANTED.get(each["type"], "valid").format(**each.get("ctx", {})) for each in errors)
    message = f"{key} must be {wanted}, not {value!r:.60}."
    if "text" in wanted:
        return f"{message} Put quotes around a text such as '007', 'true' or '{{text}}'."
    if "number" in wanted and isinstance(value, str) and any(map(str.isdigit, value)):
        return f"{message} Write a number without quotes, commas or units, as in 50000, 0.001 or 1e-3."
    return message
