"""Compiles a training or test step once, for batches of every shape."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf


class StepFunction:
    """Stands in for Keras's `train_function`: takes an iterator, runs the next steps, returns their logs.

    Keras 3.16 traces its step with the first batch's shape, and again each time that another axis turns
    out to vary. Packed batches vary in three, and a trace of t5-small takes seconds.
    """

    def __init__(self, model: keras.Model, step: Callable[[Any], dict[str, tf.Tensor]]) -> None:
        self._model, self._step = model, step
        self._traces: dict[str, Callable] = {}

    def __call__(self, iterator: Any) -> dict[str, tf.Tensor]:
        logs = None
        for _ in range(self._model.steps_per_execution):
            batch = next(iterator, None)
            if batch is None:
                break
            logs = self._compiled(getattr(iterator, "element_spec", None))(batch)
        if logs is None:
            raise StopIteration
        return logs

    def _compiled(self, spec: Any) -> Callable:
        """`spec` is None for the single batch of `train_on_batch`."""
        if self._model.run_eagerly:
            return self._run
        if repr(spec) not in self._traces:
            self._traces[repr(spec)] = tf.function(
                self._run,
                input_signature=None if spec is None else [spec],
                jit_compile=self._model.jit_compile,
                reduce_retracing=True,
                autograph=False,
            )
        return self._traces[repr(spec)]

    def _run(self, batch: Any) -> dict[str, tf.Tensor]:
        self._model.distribute_strategy.run(self._step, args=(batch,))
        return self._model.get_metrics_result()
