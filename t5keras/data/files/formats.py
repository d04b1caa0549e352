"""Tells a file's format, and hands it to that format's reader."""

import io
import json
import re
from typing import BinaryIO

from t5keras.data.files.columns import Wanted
from t5keras.data.files.delimited import read_delimited
from t5keras.data.files.json_values import read_json
from t5keras.data.files.lines import decode, head_text, whole_lines
from t5keras.data.files.parquet import read_parquet
from t5keras.data.files.table import Table
from t5keras.data.files.workbook import read_workbook
from t5keras.errors import InputError
from t5keras.io.source import Source, extension

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_JSON = (".json", ".jsonl", ".ndjson")
# An object's first key, an array of strings over several lines, or the brackets that a pipe has given so far.
_JSON_START = re.compile(r'\s*((\[\s*)?\{\s*"[^"\n]*"\s*:|\[\r?\n\s*"|[\[{][\s{]*\Z)')


def starts_as_json(source: Source) -> bool:
    """Whether the text opens with JSON, and not with a sentence that opens with JSON."""
    head = head_text(source)
    if not _JSON_START.match(head):
        return False
    try:
        _, end = json.JSONDecoder().raw_decode(head := head.lstrip())
    except (ValueError, RecursionError):  # It goes on past the head, or the reader will name its fault.
        return True
    return not re.match(r" +\w", head[end:])


def is_table(source: Source) -> bool:
    """Whether the file's name or first bytes say that it has columns, and is not plain text."""
    return extension(source.name) in (*_DELIMITERS, *_JSON) or _binary_format(source) is not None


def read_table(source: Source, wanted: Wanted) -> Table:
    name, suffix, binary = source.name, extension(source.name), _binary_format(source)
    if binary == ".parquet":
        return read_parquet(name, _seekable(source))
    if binary == ".xlsx":
        return read_workbook(name, _seekable(source), wanted)
    if binary:
        raise InputError(
            f"{name}: an old or encrypted Excel file. Save it as .xlsx or CSV, with no password."
        )
    if suffix in _JSON or (suffix not in _DELIMITERS and starts_as_json(source)):
        return read_json(name, decode(source))
    return read_delimited(name, whole_lines(name, decode(source)), wanted, _DELIMITERS.get(suffix, "\t"))


def _binary_format(source: Source) -> str | None:
    for start, suffix in ((b"PAR1\x15", ".parquet"), (b"PK\x03\x04", ".xlsx"), (b"\xd0\xcf\x11\xe0", ".xls")):
        if source.head.startswith(start):
            return suffix
    suffix = extension(source.name)
    return suffix if suffix in (".parquet", ".xlsx") else None


def _seekable(source: Source) -> BinaryIO:
    """Both binary formats are read from the end, which a pipe cannot do, and gzip only very slowly."""
    direct = source.file.seekable() and not source.name.lower().endswith(".gz")
    return source.file if direct else io.BytesIO(source.file.read())
