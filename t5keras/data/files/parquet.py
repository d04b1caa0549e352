"""Reads Parquet files, a batch of rows at a time."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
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
        return Table(name, parquet.schema_arrow.names, functools.partial(_records, name, parquet), unit="row")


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
    number, columns = 0, list(dict.fromkeys(columns))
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
