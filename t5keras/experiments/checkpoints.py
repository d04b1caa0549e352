"""Saves and restores all that a run needs to go on as if it had never stopped."""

import contextlib
import json
import os
from typing import Any

import tensorflow as tf

from t5keras import checkpoint_folders
from t5keras.errors import InputError, first_line
from t5keras.experiments.stream import Stream
from t5keras.io import storage
from t5keras.io.json_files import check_version, read_json
from t5keras.settings import whole_number
from t5keras.workers import LOST_CONNECTION, Workers

FORMAT_VERSION = 1


class Checkpoints:
    """The checkpoints of one model folder.

    Each is a preset, beside `state.*` (optimizer and random state), `data.*` (the position in the data)
    and the marker that makes it count.
    """

    def __init__(self, model_dir: str, model: Any, stream: Stream, keep: int, workers: Workers) -> None:
        self._model_dir, self._model, self._stream, self._keep = model_dir, model, stream, keep
        self._workers = workers
        self._position = f"data-{stream.shard[0]}" if stream.is_shard else "data"

    def save(self, step: int) -> None:
        """Every worker calls this, and none returns before the checkpoint is whole."""
        self._write(step)
        self._workers.wait_for_all()

    def _write(self, step: int) -> None:
        """The chief writes all but the others' positions in their own shards."""
        folder, is_chief = checkpoint_folders.path_of(self._model_dir, step), self._workers.is_chief
        if is_chief:
            self._remove(checkpoint_folders.steps(self._model_dir, whole=False))
        self._workers.wait_for_all()
        try:
            saves = is_chief or self._stream.is_shard
            has_position = not saves or self._stream.save(os.path.join(folder, self._position))
            has_position = bool(self._workers.gather([has_position]).all())
            if not is_chief:
                return
            self._model.save_to_preset(folder)
            self._model.save_training_state(folder)
            _sync(folder)
            marker = {"format_version": FORMAT_VERSION, "step": step, "shards": self._stream.shard[1]}
            content = json.dumps({**marker, "has_position": has_position}).encode()
            storage.write_bytes(os.path.join(folder, checkpoint_folders.MARKER), content)
        except LOST_CONNECTION:
            raise
        except (OSError, tf.errors.OpError) as error:
            with contextlib.suppress(OSError):
                self._remove([step])
            cause = getattr(error, "strerror", None) or first_line(error)
            raise OSError(
                f"Could not save step {step} to {folder}: {cause}. {self.describe_last()} "
                "Make room on the disk, and run the same command again."
            ) from error
        self._remove(checkpoint_folders.steps(self._model_dir)[: -self._keep])

    def restore(self) -> int:
        """Goes back to the latest checkpoint, and returns its step, or 0 if there is none."""
        folder = checkpoint_folders.latest(self._model_dir)
        if len(set(self._workers.gather(checkpoint_folders.steps(self._model_dir)[-1:] or [0]))) > 1:
            raise InputError(
                f"The workers see different checkpoints in {self._model_dir}. It must be one folder for all "
                "of them, on a network disk or in a bucket."
            )
        if folder is None:
            return 0
        marker = read_json(os.path.join(folder, checkpoint_folders.MARKER))
        check_version(folder, marker, FORMAT_VERSION)
        if marker.get("shards", 1) != self._stream.shard[1]:
            raise InputError(
                f"{folder} has its place in {marker.get('shards')} shards of the data, not "
                f"{self._stream.shard[1]}. With runtime.shard_sources, the number of workers must stay."
            )
        try:
            step = whole_number("its step", marker["step"], least=0)
            self._model._load_preset(folder)
            self._model.load_training_state(folder)
            position = os.path.join(folder, self._position) if marker["has_position"] else None
            self._stream.restore(position, step)
            return step
        except LOST_CONNECTION:
            raise
        # TensorFlow 2.22's reader lets C++'s own errors through, as IndexError and RuntimeError.
        except (tf.errors.OpError, AssertionError, LookupError, RuntimeError, ValueError) as error:
            raise InputError(
                f"{folder} is damaged, or its data has changed ({first_line(error)}). "
                "Delete that folder to go on from the checkpoint before it."
            ) from error

    def describe_last(self) -> str:
        steps = checkpoint_folders.steps(self._model_dir)
        return f"The checkpoint of step {steps[-1]} is whole." if steps else "There is no checkpoint yet."

    def _remove(self, steps: list[int]) -> None:
        for step in steps:
            folder = checkpoint_folders.path_of(self._model_dir, step)
            for path in (os.path.join(folder, checkpoint_folders.MARKER), folder):
                if storage.exists(path):
                    storage.remove(path)


def _sync(folder: str) -> None:
    """Gets TensorFlow's files onto the disk before the marker, so that a power cut cannot reorder them."""
    if not storage.is_remote(folder):
        for path in (os.path.join(folder, name) for name in storage.list_folder(folder)):
            if os.path.isfile(path):
                with open(path, "rb+") as file:
                    os.fsync(file.fileno())
