"""Turns YAML into plain values and back: with no tags, within limits, and with numbers as they are typed."""

import re
from typing import Any

import yaml

from t5keras.errors import InputError
from t5keras.io.text import read_lines

# All three hold for the text with its aliases written out.
MAX_DEPTH = 20
MAX_VALUES = 100_000
MAX_CHARACTERS = 1_000_000

_TAG = "tag:yaml.org,2002:"
# PyYAML follows YAML 1.1, in which `1e-3` is text, `010` is 8, `1:30` is 90 and `2024-05-01` is a date.
_KEPT_TAGS = {_TAG + name for name in ("bool", "merge", "null")}
_NUMBERS = {
    "int": r"[0-9][0-9_]*",
    "float": r"([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF)",
}
_PASTED_SPACE = re.compile(r"^[ -]*(\w+:)?\xa0", re.MULTILINE)
# What to do, by a part of PyYAML's complaint.
_REMEDIES = {
    r"'\t'": "Indent with spaces, not tabs.",
    "'`'": "Remove the marks of a Markdown code block.",
    "escape": "Put a text with backslashes, such as a Windows path, in single quotes.",
    "another document": "Remove the --- or what follows it.",
    "alias": "A text that starts with * needs quotes.",
    "block end": "Indent the keys of a section alike, and put quotes around a whole text.",
    "": "Text with : or { in it needs quotes.",
}


def read_yaml(path: str) -> Any:
    lines, size = [], 0
    for line in read_lines(path, flag=None):
        lines.append(line)
        size += len(line) + 1
        if size > MAX_CHARACTERS + 1:
            raise InputError(
                f"{path} is longer than the limit of {MAX_CHARACTERS:,} characters. Is it the YAML file?"
            )
    return load_yaml("\n".join(lines), path)


def load_yaml(text: str, where: str) -> Any:
    """Returns the dicts, lists and scalars in `text`. Messages start with `where`."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        if not error.note and (pasted := _PASTED_SPACE.search(text)):
            place = _place(where, text, pasted.start())
            raise InputError(f"{place}: a no-break space, as web pages have. Retype the spaces.") from None
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = error.note or next(
            advice for part, advice in _REMEDIES.items() if part in str(error.problem)
        )
        problem = str(error.problem).removeprefix("but ")
        raise InputError(f"{where}{line}: {problem:.200}. {remedy}") from None
    except yaml.reader.ReaderError as error:
        place = _place(where, text, error.position)
        raise InputError(f"{place}: the control character U+{error.character:04X}. Remove it.") from None
    except (ValueError, OverflowError) as error:  # Thousands of digits, or an escape past Unicode.
        raise InputError(f"{where} is not valid YAML: {str(error).partition(':')[0]}.") from None


def _place(where: str, text: str, position: int) -> str:
    number = text.count("\n", 0, position) + 1
    return f"{where}, line {number}"


def dump_yaml(values: Any) -> bytes:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True).encode()


class _Loader(yaml.SafeLoader):
    """Checks each node as it is composed, since PyYAML writes out every `<<` before it builds a value."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._values = self._characters = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if getattr(event, "tag", None):
            raise _fault(event, "tags (!) are not allowed", "Remove the tag, or put the text in quotes.")
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            self._count_copy(event, node, self._depth)
            return node
        self._count(event, getattr(event, "value", None), self._depth)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
        return node

    def _count_copy(self, alias: Any, node: Any, depth: int) -> None:
        if node.end_mark is None:
            raise _fault(alias, f"*{alias.anchor} stands inside its own value", "Remove it.")
        is_scalar = isinstance(node, yaml.ScalarNode)
        self._count(alias, node.value if is_scalar else None, depth)
        for item in () if is_scalar else node.value:
            for child in item if isinstance(node, yaml.MappingNode) else (item,):
                self._count_copy(alias, child, depth + 1)

    def _count(self, event: Any, text: str | None, depth: int) -> None:
        """Counts a scalar's `text`, or with None a list or a mapping."""
        self._values += 1
        self._characters += len(text or "")
        if text is None and depth >= MAX_DEPTH:
            raise _fault(event, f"nested deeper than {MAX_DEPTH}", "Check the brackets and the indentation.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise _fault(
                event,
                f"more than {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters, with aliases written out",
                "Shorten the file.",
            )


class _Dumper(yaml.SafeDumper):
    """Quotes a text that either YAML 1.1 or `_Loader` would take for something else."""


_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value.replace("_", "")))
for _name, _pattern in _NUMBERS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_TAG + _name, re.compile(rf"[-+]?({_pattern})\Z"), list("-+.0123456789"))


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    """PyYAML would keep the last without a word."""
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise _fault(key, f"{key.value} is given twice", "Keep one.")
            seen.add(key.value)


def _fault(place: Any, problem: str, remedy: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark, note=remedy)
