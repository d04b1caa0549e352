"""Applies a seqio task's post-processor and metrics to a model's outputs, as `seqio.Evaluator` does."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import seqio

from t5keras.data.strings import pad
from t5keras.errors import InputError
from t5keras.evaluation.results import Prediction

_Output = seqio.metrics.ModelOutputType


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What the model made of a labelled example.

    Attributes:
        example: The texts, the post-processed prediction and the score of the target.
        target: The post-processed target.
        ids: The generated tokens.
        own_score: Their log-likelihood.
    """

    example: Prediction
    target: Any
    ids: Sequence[int] | None
    own_score: float | None


class TaskMetrics:
    """A task's `metric_fns` and `metric_objs`, and which of a model's outputs they take."""

    def __init__(self, task: seqio.Task) -> None:
        self._task = task
        try:
            functions = {
                _Output.PREDICTION: task.predict_metric_fns,
                _Output.SCORE: task.score_metric_fns,
                _Output.PREDICTION_WITH_AUX: task.predict_with_aux_metric_fns,
            }
        except ValueError as error:
            raise InputError(f"{task.name}: {error}. Rename the metric's arguments.") from error
        # seqio appends an object for each function. Those compute with JAX, which would claim the device.
        self._objects = task.metric_objs[: len(task.metric_objs) - len(task.metric_fns)]
        self._kinds = {kind for kind, found in functions.items() if found}
        self._kinds.update(metric.model_output_type for metric in self._objects)
        if _Output.SCORE_WITH_INTERMEDIATES in self._kinds:
            raise InputError(
                f"{task.name} has a metric on a model's intermediate values, which T5 does not give. "
                "Use one on predictions or on scores."
            )

    def __bool__(self) -> bool:
        return bool(self._kinds)

    @property
    def takes_scores(self) -> bool:
        return _Output.SCORE in self._kinds

    @property
    def takes_only_scores(self) -> bool:
        return self._kinds == {_Output.SCORE}

    @property
    def takes_own_scores(self) -> bool:
        return _Output.PREDICTION_WITH_AUX in self._kinds

    def compute(self, outcomes: Sequence[Outcome]) -> dict[str, float]:
        """Returns the metrics that are numbers. Images, texts and histograms are left out."""
        found: dict[str, Any] = {}
        for values in self._each(outcomes):
            for name in found.keys() & values.keys():
                raise InputError(f"Two metrics of {self._task.name} report {name!r}. Rename one.")
            found.update(values)
        found = {k: v.value if isinstance(v, seqio.metrics.Scalar) else v for k, v in found.items()}
        return {k: float(v) for k, v in found.items() if not isinstance(v, seqio.metrics.MetricValue)}

    def _each(self, outcomes: Sequence[Outcome]) -> Iterator[Mapping[str, Any]]:
        task, targets = self._task, [outcome.target for outcome in outcomes]
        answers = [outcome.example.answer for outcome in outcomes]
        scores = np.array([outcome.example.log_likelihood for outcome in outcomes])
        aux_values = {"scores": np.array([outcome.own_score for outcome in outcomes])}
        for metric_fn in task.predict_metric_fns:
            yield metric_fn(targets=targets, predictions=answers)
        for metric_fn in task.score_metric_fns:
            yield metric_fn(targets=targets, scores=scores)
        for metric_fn in task.predict_with_aux_metric_fns:
            yield metric_fn(targets=targets, predictions=answers, aux_values=aux_values)

        examples = [outcome.example.fields for outcome in outcomes]
        tokens = pad([outcome.ids or () for outcome in outcomes])
        for metric in self._objects:
            output: Any = scores if metric.model_output_type == _Output.SCORE else tokens
            if metric.model_output_type == _Output.PREDICTION_WITH_AUX:
                output = output, aux_values
            state = metric.from_model_output(examples, output, task.output_features, "targets")
            if isinstance(state, seqio.metrics.CollectingMetric):
                yield state.actual_compute(examples, task.output_features, "targets", None)[0]
            else:
                yield state.compute()
