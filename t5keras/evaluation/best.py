"""Keeps each task's best model on disk, from one run to the next."""

import dataclasses
import json
import math
import os
import warnings
from typing import Any

from t5keras.errors import DataWarning, InputError
from t5keras.evaluation.results import Result
from t5keras.io import storage

FOLDER = "best"
RECORD_FILE = "best.json"

_FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Best:
    """When a task did best, how well, and on how many examples of which split."""

    step: int
    score: float
    metrics: dict[str, float]
    split: str | None
    examples: int


class BestModels:
    """The presets in `<folder>/best/<task>/`, each with a `best.json`. Without a folder, just the records."""

    def __init__(self, folder: str | None) -> None:
        self.records: dict[str, Best] = {}
        self._folder = folder

    def restore(self, task: str, split: str, examples: int) -> None:
        """Takes up an earlier run's record of a task, unless that was measured on other examples."""
        if self._folder is None:
            return
        path = os.path.join(self._folder, FOLDER, task, RECORD_FILE)
        if not storage.is_file(path):
            return
        try:
            values = dict(json.loads(storage.read_bytes(path)))
            if (version := values.pop("format_version", _FORMAT_VERSION)) != _FORMAT_VERSION:
                raise ValueError(f"it has format version {version!r}, and this t5keras {_FORMAT_VERSION}")
            best = Best(**values)
            best = dataclasses.replace(best, step=int(best.step), score=float(best.score))
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(f"{path} cannot be read: {error}. Delete it to choose the best anew.") from error
        if (best.split, best.examples) == (split, examples):
            self.records[task] = best
            return
        warnings.warn(
            f"{path} was scored on {best.examples} {best.split} examples, and this run takes {examples} "
            f"{split} examples. The scores do not compare, so the next evaluation replaces that model.",
            DataWarning,
            stacklevel=2,
        )

    def offer(self, model: Any, task: str, step: int, score: float, result: Result) -> None:
        """Saves the model if `score` beats the task's record. On a tie the earlier one stays."""
        if math.isnan(score) or (task in self.records and score <= self.records[task].score):
            return
        best = Best(step, score, result.metrics, result.split, len(result.examples))
        if self._folder is not None:
            preset = os.path.join(self._folder, FOLDER, task)
            model.save_to_preset(preset)
            # The record comes last, so that it never claims a score for weights that were not written.
            record = (
                json.dumps({"format_version": _FORMAT_VERSION, **dataclasses.asdict(best)}, indent=2) + "\n"
            )
            storage.write_bytes(os.path.join(preset, RECORD_FILE), record.encode())
        self.records[task] = best
