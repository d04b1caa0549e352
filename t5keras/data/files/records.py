"""Tells a file's format, and reads it as records."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO

from t5keras import storage
from t5keras.data.files.columns import Wanted
from t5keras.data.files.delimited import read_delimited
from t5keras.data.files.json_values import read_json
from t5keras.data.files.lines import decode, whole_lines
from t5keras.data.files.parquet import read_parquet
from t5keras.data.files.source import Source, extension, open_source
from t5keras.data.files.table import Record, Table
from t5keras.data.files.workbook import read_workbook
from t5keras.errors import InputError

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_JSON = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*(\[\s*$|(\[\s*)?\{\s*("[^"]*"\s*:|$))')


def read_records(path: storage.Path) -> Iterator[Record]:
    """Yields the rows of a CSV, TSV, JSON Lines, JSON, Parquet or .xlsx file, plain or gzipped.

    A CSV, TSV or sheet must have a header, and its values are strings. JSON and Parquet keep their types.
    """
    with open_source(path) as source:
        yield from read_table(source, Wanted(header=True)).records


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
    pieces, head = decode(source), []
    for piece in pieces:
        head.append(piece)
        if piece.strip():
            break
    text = itertools.chain(head, pieces)
    if suffix in _JSON or (suffix not in _DELIMITERS and head and _JSON_START.match(head[-1])):
        return read_json(name, text)
    return read_delimited(name, whole_lines(name, text), wanted, _DELIMITERS.get(suffix, "\t"))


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
