"""Reads pages from JSON Lines: objects with a `text`, and perhaps a `url` and a `timestamp`.

`io.records` stops at the first fault. A crawl is read past its damage, so each line stands alone here.
"""

import io
import json
import re
from collections.abc import Iterator
from typing import BinaryIO

from t5keras.c4.page import MAX_RECORD_BYTES, Notes, Page
from t5keras.c4.stretches import stretches

_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # A JSON escape can stand for one, and UTF-8 cannot.


def read_json_lines(file: BinaryIO, notes: Notes) -> Iterator[Page]:
    lines = (line for stream in stretches(file, notes) for line in _lines(stream))
    for number, line in enumerate(lines, 1):
        if line is None:
            yield Page("", "", None)
            continue
        try:
            if text := line.decode().lstrip("\ufeff").strip():
                yield _page(text, notes)
        except UnicodeDecodeError:
            notes.fault(f"line {number} is not UTF-8")
        except ValueError as error:
            notes.fault(f"line {number} {error}")


def _page(line: str, notes: Notes) -> Page:
    try:
        record = json.loads(line, strict=False)
    except (ValueError, RecursionError):
        raise ValueError("is not valid JSON") from None
    if not isinstance(record, dict) or not isinstance(record.get("text"), str):
        keys = f", only {list(record)!s:.200}" if isinstance(record, dict) and "text" not in record else ""
        raise ValueError(f'has no string under "text"{keys}')
    values = ["" if record.get(key) is None else str(record[key]) for key in Page._fields]
    whole = [_HALF_A_CHARACTER.sub("\ufffd", value) for value in values]
    notes.not_utf8 += whole != values
    return Page(*whole)


def _lines(stream: BinaryIO) -> Iterator[bytes | None]:
    """Yields None for a giant line, which is never held whole."""
    while line := stream.readline(MAX_RECORD_BYTES + 1):
        if len(line) <= MAX_RECORD_BYTES or line.endswith(b"\n"):
            yield line
            continue
        while line and not line.endswith(b"\n"):
            line = stream.readline(io.DEFAULT_BUFFER_SIZE)
        yield None
