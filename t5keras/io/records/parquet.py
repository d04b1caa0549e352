"""Reads Parquet files, a batch of rows at a time."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from t5keras.errors import InputError
from t5keras.io.records.table import Record, Table, column_key


def read_parquet(name: str, file: BinaryIO) -> Table:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise InputError(f"{name}: reading Parquet needs pyarrow. Run: pip install pyarrow") from error
    with _faults(name):
        parquet = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        schema, read = parquet.schema_arrow, functools.partial(_records, name, parquet)
        paths = [path for field in schema for path in _paths(field.name, field.type)]
        return Table(name, schema.names, read, unit="row", paths=paths)


def _paths(path: str, kind: Any) -> Iterator[str]:
    import pyarrow

    kind = getattr(kind, "value_type", kind)  # A list's items.
    for field in kind if pyarrow.types.is_struct(kind) else ():
        yield f"{path}.{field.name}"
        yield from _paths(f"{path}.{field.name}", field.type)


@contextlib.contextmanager
def _faults(name: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, OverflowError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{name}: not a readable Parquet file ({cause}). Save or copy it again.") from error


def _records(name: str, parquet: Any, columns: Sequence[str]) -> Iterator[Record]:
    """Reads those columns alone: the others may hold images, or types that Python lacks."""
    number, starts = 0, [column_key(column) + "." for column in columns]
    columns = [
        column
        for column in dict.fromkeys(parquet.schema_arrow.names)
        if any(start.startswith(column_key(column) + ".") for start in starts)
    ]
    if not columns:  # The rows still come, so that the caller can tell what they lack.
        columns = parquet.schema_arrow.names[:1]
    with _faults(name):
        for batch in parquet.iter_batches(batch_size=1024, columns=columns, use_threads=False):
            for values in zip(*(_values(batch.column(column)) for column in columns), strict=True):
                number += 1
                yield Record(dict(zip(columns, values, strict=True)), number)


def _values(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_float32(column.type):  # Widened directly, 0.1 would print as 0.10000000149011612.
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    elif pyarrow.types.is_timestamp(column.type) and column.type.unit == "ns":  # Python's stop at µs.
        column = column.cast(pyarrow.string())
    return list(column.to_pylist())
