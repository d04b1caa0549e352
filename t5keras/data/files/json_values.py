"""Reads JSON Lines, or one JSON array, a record at a time."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from t5keras.data.files.lines import MAX_LINE
from t5keras.data.files.table import Record, Table
from t5keras.errors import InputError

_BETWEEN_VALUES = re.compile(r"[\s,]*")


class _TypedFloat(float):
    """A number that prints as it was typed: the label `1.10` is not `1.1`."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


_DECODER = json.JSONDecoder(parse_float=_TypedFloat, strict=False)


def read_json(name: str, pieces: Iterator[str]) -> Table:
    """Reads objects as records, and a bare string as a record with the one column `text`."""
    records = _records(_Scanner(name, pieces))
    first = list(itertools.islice(records, 1))
    if first and not first[0].values:
        raise InputError(f"{name}, line {first[0].line}: an empty record. Fill it in, or remove it.")
    return Table(name, list(first[0].values) if first else [], itertools.chain(first, records))


class _Scanner:
    """Decodes one value after another, and holds little more text than the current one."""

    def __init__(self, name: str, pieces: Iterator[str]) -> None:
        self._name, self._pieces = name, pieces
        self._text, self._start = "", 0
        self.line = 1

    def peek(self) -> str:
        """Moves to the next value or bracket and returns its first character, or "" at the end."""
        while True:
            gap = _BETWEEN_VALUES.match(self._text, self._start)
            self._move(gap.end() if gap else self._start)
            if self._start < len(self._text) or not self._read_more():
                return self._text[self._start : self._start + 1]

    def skip(self) -> None:
        self._move(self._start + 1)

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._start)
            except json.JSONDecodeError as error:
                # Only a fault at the end of the text, or an open string, may be mended by what follows.
                unfinished = error.msg.startswith("Unterminated") or not self._text.count("\n", error.pos)
                if unfinished and len(self._text) - self._start > MAX_LINE:
                    fault = f"a record longer than the limit of {MAX_LINE:,} characters"
                    raise self.error(f"{fault}. Write one object for each example.") from error
                if not (unfinished and self._read_more()):
                    raise self._syntax_error(error) from error
            except (RecursionError, ValueError) as error:
                raise self.error(
                    "values nest too deeply, or a number is too long. Write it as text."
                ) from error
            else:
                self._move(end)
                return value

    def error(self, message: str) -> InputError:
        return InputError(f"{self._name}, line {self.line}: {message}")

    def _syntax_error(self, error: json.JSONDecodeError) -> InputError:
        line = self.line + self._text.count("\n", self._start, error.pos)
        where = "" if line == self.line else f", on line {line}"
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return self.error(
            f"not valid JSON ({cause}{where}). "
            'A record looks like {"input": "...", "target": "..."}, with \\" for a quote inside a text.'
        )

    def _move(self, position: int) -> None:
        self.line += self._text.count("\n", self._start, position)
        self._start = position

    def _read_more(self) -> bool:
        """At least doubles the text at hand, so that a long record is decoded only a few times."""
        rest, more, size = self._text[self._start :], [], 0
        for piece in self._pieces:
            more.append(piece)
            size += len(piece)
            if size > len(rest):
                break
        if more:
            self._text, self._start = rest + "".join(more), 0
        return bool(more)


def _records(scanner: _Scanner) -> Iterator[Record]:
    in_array = scanner.peek() == "["
    if in_array:
        scanner.skip()
    while (mark := scanner.peek()) and not (in_array and mark == "]"):
        if mark not in '{"':
            raise scanner.error('expected an object, such as {"input": "...", "target": "..."}.')
        line, value = scanner.line, scanner.value()
        yield Record(value if mark == "{" else {"text": value}, line)
    if in_array:
        if not mark:
            raise scanner.error("the array never closes, so the file may be cut short. End it with ].")
        scanner.skip()
        if scanner.peek():
            raise scanner.error("more follows the array. Write one array, or one object on each line.")
