"""Reads JSON Lines, or one JSON array, a record at a time."""

import collections
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from t5keras.data.files.lines import MAX_LINE
from t5keras.data.files.table import Record, Table
from t5keras.errors import InputError

_BETWEEN_VALUES = re.compile(r"[\s,]*")
_LONGEST_TOKEN = 12  # An escaped emoji, as in \ud83d\ude00.


class _RepeatedKeyError(Exception):
    """`json` would keep the last without a word."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        raise _RepeatedKeyError(collections.Counter(key for key, _ in pairs).most_common(1)[0][0])
    return values


# Numbers stay as typed: the label `1.10` is not `1.1`.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, object_pairs_hook=_object, strict=False)


def read_json(name: str, pieces: Iterator[str]) -> Table:
    """Reads objects as records, and a bare string as a record with the one column `text`."""
    records = _records(_Scanner(name, pieces))
    first = list(itertools.islice(records, 1))
    if first and not first[0].values:
        raise InputError(f"{name}, line {first[0].line}: an empty record. Fill it in, or remove it.")
    return Table(name, list(first[0].values) if first else [], lambda _: itertools.chain(first, records))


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
                at_end = len(self._text) - error.pos <= _LONGEST_TOKEN
                if not (at_end or error.msg.startswith("Unterminated")):
                    raise self._syntax_error(error) from error
                self._check_length(len(self._text))
                if not self._read_more():
                    raise self._syntax_error(error) from error
            except _RepeatedKeyError as error:
                raise self.error(f"the key {error.args[0]!r:.60} is given twice. Keep one.") from None
            except RecursionError:
                raise self.error("values nest too deeply. Write them as text.") from None
            else:
                self._check_length(end)
                self._move(end)
                return value

    def error(self, message: str) -> InputError:
        return InputError(f"{self._name}, line {self.line}: {message}")

    def _check_length(self, end: int) -> None:
        if end - self._start > MAX_LINE:
            raise self.error(
                f"a record longer than the limit of {MAX_LINE:,} characters. Give each example its own."
            )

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
