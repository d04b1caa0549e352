"""The text that is put around a user's input before the model reads it."""

import dataclasses
import functools
import numbers
import re
from collections.abc import Mapping
from typing import Any

from t5keras.errors import InputError, suggest

_MARKUP = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")


def field_key(name: str) -> str:
    """Returns what two names share if they mean the same field: case and outer spaces do not count."""
    return name.strip().casefold()


@dataclasses.dataclass(frozen=True)
class Template:
    """Text with `{field}` placeholders.

    >>> Template("triage subject: {subject} body: {body}").render({"Subject": "Hi", "Body": "Help"})
    'triage subject: Hi body: Help'
    >>> Template.from_prefix("summarize:").render("A long story.")
    'summarize: A long story.'

    A field is any column name: dots, colons and brackets in it mean nothing special. `{{` and `}}` stand
    for literal braces. The `{text}` of a template that `is_prefix` stands for any input, and names no column.
    """

    text: str
    is_prefix: bool = dataclasses.field(default=False, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"A template must be a string, not {self.text!r}.")
        if not self.fields:
            raise InputError(
                f"The template {self.text!r} has no {{field}} for the input. Add one, such as {{text}}, "
                "or give it as a prefix (--prefix), which goes before every input."
            )

    @classmethod
    def from_prefix(cls, prefix: str) -> "Template":
        """Returns the template that puts `prefix` before the input, with white space between them."""
        if not isinstance(prefix, str):
            raise InputError(f"A prefix must be a string, not {prefix!r}.")
        space = "" if not prefix or prefix[-1].isspace() else " "
        return cls(prefix.replace("{", "{{").replace("}", "}}") + space + "{text}", is_prefix=True)

    @functools.cached_property
    def fields(self) -> tuple[str, ...]:
        """The distinct field names, in order."""
        names: dict[str, str] = {}
        for name in self.parts[1::2]:
            names.setdefault(field_key(name), name)
        return tuple(names.values())

    def render(self, example: str | Mapping[str, Any]) -> str:
        """Fills the fields from a mapping, or the only field from a string."""
        return "".join(self.fill(example))

    def fill(self, example: str | Mapping[str, Any]) -> list[str]:
        """Returns `parts` with each field's text in place of its name."""
        parts = list(self.parts)
        parts[1::2] = [_as_text(name, value) for name, value in self._values(example)]
        return parts

    def render_tf(self, example: Any) -> Any:
        """`render` in a graph, for a string tensor of any shape or a mapping of such tensors."""
        import tensorflow as tf

        return tf.strings.join(self.fill_tf(example))

    def fill_tf(self, example: Any) -> list[Any]:
        import tensorflow as tf

        parts: list[Any] = list(self.parts)
        for index, (name, value) in enumerate(self._values(example)):
            tensor = tf.convert_to_tensor(value)
            if tensor.dtype.is_integer:
                tensor = tf.strings.as_string(tensor)
            if tensor.dtype != tf.string:
                raise InputError(f"The field {{{name}}} needs strings, not {tensor.dtype.name} values.")
            parts[2 * index + 1] = tensor
        return parts

    @functools.cached_property
    def parts(self) -> tuple[str, ...]:
        """Literal text at the even indices, and field names between them."""
        parts, end = [""], 0
        for match in _MARKUP.finditer(self.text):
            parts[-1] += self.text[end : match.start()]
            end = match.end()
            if match[0] in ("{{", "}}"):
                parts[-1] += match[0][0]
            elif match[1] and match[1].strip():
                parts += [match[1].strip(), ""]
            else:
                raise InputError(
                    f"The template {self.text!r} has {match[0]!r} at character {match.start() + 1}. "
                    "Write a field as {name}, and a literal brace as {{ or }}."
                )
        parts[-1] += self.text[end:]
        return tuple(parts)

    def _values(self, example: Any) -> list[tuple[str, Any]]:
        """Returns the name and the value for each placeholder."""
        names = self.parts[1::2]
        if isinstance(example, Mapping):
            return [(name, example[self._key(name, example)]) for name in names]
        if len(self.fields) > 1:
            sample = ", ".join(f"{name!r}: ..." for name in self.fields)
            raise InputError(
                f"The template {self.text!r} has {len(self.fields)} fields, which one text cannot fill. "
                f"Pass a dict for each input, {{{sample}}}, or a file with those columns."
            )
        return [(name, example) for name in names]

    def _key(self, name: str, example: Mapping[str, Any]) -> str:
        if name in example:
            return name
        keys = [key for key in example if field_key(str(key)) == field_key(name)]
        if len(keys) > 1:
            raise InputError(f"The field {{{name}}} could be {keys[0]!r} or {keys[1]!r}. Rename one of them.")
        if not keys:
            known = [str(key) for key in example]
            raise InputError(
                f"The template {self.text!r} needs {name!r}, but the input has only {known}."
                + suggest(name, known)
            )
        return keys[0]


def _as_text(name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError as error:
            raise InputError(f"The field {{{name}}} holds bytes that are not UTF-8. Pass a str.") from error
    # NaN, which pandas puts in an empty cell, is the one number that differs from itself.
    if isinstance(value, numbers.Real) and value == value:
        return str(value)
    raise InputError(f'The field {{{name}}} needs text, not {value!r}. Pass "" for an empty one.')
