"""`metrics.jsonl`: one record for each logged step of a run."""

import contextlib
import json
import math
import os
from collections.abc import Sequence
from typing import Any

from t5keras.io import storage

METRICS = "metrics.jsonl"

Record = dict[str, Any]


def read_records(model_dir: str, last_step: float = math.inf) -> list[Record]:
    path, records = os.path.join(model_dir, METRICS), []
    for line in storage.read_bytes(path).splitlines() if storage.is_file(path) else ():
        # A kill may have cut the last line short, and a line that is no record is no reason to stop.
        with contextlib.suppress(ValueError, LookupError, TypeError):
            if (record := json.loads(line))["step"] <= last_step:
                records.append(record)
    return records


def write_records(model_dir: str, records: Sequence[Record]) -> None:
    storage.write_bytes(os.path.join(model_dir, METRICS), b"".join(map(_line, records)))


def append_last(model_dir: str, records: Sequence[Record]) -> None:
    if storage.is_remote(model_dir):  # An object store cannot append.
        write_records(model_dir, records)
        return
    with storage.open_file(os.path.join(model_dir, METRICS), "ab") as file:
        file.write(_line(records[-1]))


def _line(record: Record) -> bytes:
    return json.dumps(record).encode() + b"\n"
