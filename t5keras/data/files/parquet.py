"""Reads Parquet files, a batch of rows at a time."""

import contextlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from t5keras.data.files.table import Record, Table
from t5keras.errors import InputError


def read_parquet(name: str, file: BinaryIO) -> Table:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise InputError(f"{name}: reading Parquet needs pyarrow. Run: pip install pyarrow") from error
    with _faults(name):
        parquet = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    return Table(name, parquet.schema_arrow.names, _records(name, parquet), unit="row")


@contextlib.contextmanager
def _faults(name: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{name}: not a readable Parquet file ({error}). Save or copy it again.") from error


def _records(name: str, parquet: Any) -> Iterator[Record]:
    number = 0
    with _faults(name):
        for batch in parquet.iter_batches(batch_size=1024, use_threads=False):
            for values in zip(*map(_values, batch.columns), strict=True):
                number += 1
                yield Record(dict(zip(batch.schema.names, values, strict=True)), number)


def _values(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_float32(column.type):  # Widened directly, 0.1 would print as 0.10000000149011612.
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    elif pyarrow.types.is_timestamp(column.type) and column.type.unit == "ns":  # Python's stop at µs.
        column = column.cast(pyarrow.string())
    return list(column.to_pylist())
