"""A run's logs: `metrics.jsonl` and TensorBoard."""

import contextlib
import json
import os
from typing import Any

import tensorflow as tf

from t5keras.experiments.model_folder import LOGS, METRICS
from t5keras.io import storage


class History:
    """One record for each logged step. A resumed run forgets those after the step that it resumes from.

    Args:
        writes: If false, as for a worker that is not the chief, the records are kept in memory only.
    """

    def __init__(self, model_dir: str, step: int, writes: bool = True) -> None:
        self._path = os.path.join(model_dir, METRICS)
        self.records: list[dict[str, Any]] = []
        lines = storage.read_bytes(self._path).splitlines() if step and storage.is_file(self._path) else []
        for line in lines:
            # A kill may have cut the last line short, and a line that is no record is no reason to stop.
            with contextlib.suppress(ValueError, LookupError, TypeError):
                if (record := json.loads(line))["step"] <= step:
                    self.records.append(record)
        self._writer: Any = None
        if writes:
            storage.write_bytes(self._path, b"".join(map(_line, self.records)))
            self._writer = tf.summary.create_file_writer(os.path.join(model_dir, LOGS))

    def add(self, step: int, values: dict[str, float]) -> None:
        self.records.append({"step": step, **values})
        if self._writer is None:
            return
        if storage.is_remote(self._path):  # An object store cannot append.
            storage.write_bytes(self._path, b"".join(map(_line, self.records)))
        else:
            with storage.open_file(self._path, "ab") as file:
                file.write(_line(self.records[-1]))
        try:
            with self._writer.as_default(step):
                for name, value in values.items():
                    tf.summary.scalar(name, value)
            self._writer.flush()
        except tf.errors.OpError as error:
            raise OSError(f"Could not write TensorBoard's logs: {error.message.splitlines()[0]}") from error

    def close(self) -> None:
        if self._writer is not None:
            with contextlib.suppress(tf.errors.OpError):
                self._writer.close()


def _line(record: dict[str, Any]) -> bytes:
    return json.dumps(record).encode() + b"\n"
