"""Scores the model during a run, and keeps the best one."""

import functools
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from t5keras.errors import DataWarning
from t5keras.evaluation.callback import TaskEvaluation
from t5keras.evaluation.evaluator import evaluate_texts
from t5keras.experiments.model_folder import BEST
from t5keras.experiments.plan import Plan
from t5keras.experiments.splits import Split
from t5keras.io import storage
from t5keras.t5 import T5

Record = dict[str, Any]

_FILE = "validation"  # The name of the best model's folder, for a file.


class Best(NamedTuple):
    step: int
    folder: str


class Validation:
    """All that a run is scored on. It is false if there is nothing.

    Args:
        tasks: Tasks of the registry to generate for.
        scorers: Further functions that return scores by name.
    """

    def __init__(
        self,
        plan: Plan,
        model: T5,
        model_dir: str,
        tasks: Sequence[Any],
        scorers: Sequence[Callable[[], Record]] = (),
    ) -> None:
        self._model, self._model_dir, self._scorers = model, model_dir, scorers
        self._options = plan.experiment.evaluation
        file, limit = plan.validation, self._options.limit
        self._file = None if file is None else Split(file.inputs[:limit], file.targets[:limit])
        self._tasks = tasks
        if tasks:  # A fault should show before the folder is touched.
            self._task_evaluation(None)

    @functools.cached_property
    def _callback(self) -> TaskEvaluation:
        return self._task_evaluation(self._model_dir)

    def __bool__(self) -> bool:
        return bool(self._file or self._tasks or self._scorers)

    def run(self, step: int, earlier: Sequence[Record]) -> Record:
        """Returns the scores. `earlier` are the run's records so far. Step 0 is never kept as the best."""
        scores: Record = {}
        for scorer in self._scorers:
            scores.update(scorer())
        if self._file:
            scores.update(self._score_file(self._file))
            latest = {"step": step, **scores}
            if self._options.keep_best and best_record([*earlier, latest]) is latest:
                self._model.save_to_preset(os.path.join(self._model_dir, BEST, _FILE))
        if self._tasks:
            logs = self._callback.evaluate(step)
            scores.update({name: value for name, value in logs.items() if not name.endswith("/score")})
        return scores

    def best(self, records: Sequence[Record]) -> Best | None:
        """Returns the run's best model. Several tasks each have their own, so then there is none."""
        steps = {}
        if self._file and (record := best_record(records)):
            steps = {_FILE: record["step"]}
        elif len(self._tasks) == 1:
            steps = {name: best.step for name, best in self._callback.best.items()}
        found = [Best(step, os.path.join(self._model_dir, BEST, name)) for name, step in steps.items()]
        return found[0] if found and storage.is_folder(found[0].folder) else None

    def _task_evaluation(self, folder: str | None) -> TaskEvaluation:
        callback = TaskEvaluation(
            list(self._tasks), folder, split=self._options.split, limit=self._options.limit
        )
        callback.set_model(self._model)
        return callback

    def _score_file(self, split: Split) -> Record:
        with warnings.catch_warnings():
            # An untrained model runs on to the limit.
            warnings.filterwarnings("ignore", ".*reached the limit", DataWarning)
            result = evaluate_texts(self._model, *split, metric=self._options.metric, verbose=0)
            loss = -self._model.score(
                split.inputs, split.first_targets, verbose=0
            ).sum() / self._count_tokens(split)
        return {"val_loss": float(loss), **{f"val_{name}": value for name, value in result.metrics.items()}}

    def _count_tokens(self, split: Split) -> int:
        return sum(map(len, self._model._text_encoder().targets(split.first_targets)))


def best_record(records: Sequence[Record]) -> Record | None:
    """Returns the record with the best mean score on the file. Loss decides ties, as when nothing matches."""

    def merit(record: Record) -> tuple[float, float]:
        scores = [value for name, value in record.items() if name.startswith("val_") and name != "val_loss"]
        return sum(scores), -record["val_loss"]

    return max(
        (record for record in records if record["step"] and "val_loss" in record), key=merit, default=None
    )
