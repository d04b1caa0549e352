"""Turns a record's value into the text that was typed."""

import math

from t5keras.data.files.lines import MAX_LINE
from t5keras.data.files.table import Record, Table
from t5keras.errors import InputError
from t5keras.text.template import field_key


def text_of(table: Table, record: Record, column: str) -> str:
    """A null is an empty text, as an empty cell is. Bytes that are not UTF-8 become broken characters."""
    value = record.values[column if column in record.values else _respelled(table, record, column)]
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str):
        if len(value) > MAX_LINE:
            raise InputError(
                f"{table.place(record)}: {column!r} is longer than the limit of {MAX_LINE:,} characters. "
                "Split it into several rows."
            )
        return value
    if isinstance(value, list | dict):
        kind = "a list" if isinstance(value, list) else "an object"
        raise InputError(
            f"{table.place(record)}: {column!r} holds {kind}, not text. "
            "Write it as a string, or choose another column."
        )
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def without_broken_characters(text: str) -> str:
    """Drops halves of surrogate pairs, which JSON can spell and UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="ignore").decode()


def _respelled(table: Table, record: Record, column: str) -> str:
    keys = [key for key in record.values if field_key(key) == field_key(column)]
    if not keys:
        raise InputError(
            f"{table.place(record)}: no {column!r}, which the first record has. "
            "Give every record the same keys."
        )
    if len(keys) > 1:
        raise InputError(f"{table.place(record)}: {column!r} could be {keys[0]!r} or {keys[1]!r}. Keep one.")
    return keys[0]
