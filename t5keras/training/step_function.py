"""Compiles a training or test step once, for batches of every shape."""

import weakref
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from t5keras.errors import InputError


class StepFunction:
    """Stands in for Keras's `train_function`: takes an iterator, runs the next steps, returns their logs.

    Keras 3.16 traces its step with the first batch's shape, and again each time that another axis turns
    out to vary. Packed batches vary in three, and a trace of t5-small takes seconds.
    """

    def __init__(self, model: keras.Model, step: Callable[[Any], dict[str, tf.Tensor]]) -> None:
        self._model, self._step = model, step
        self._traces: dict[str, Callable] = {}
        self._used: Callable[[], Any] = lambda: None  # The last iterator that gave a batch.
        self.iterator: Any = None  # If set, batches come from here. Keras takes no iterator of the caller's.

    def __call__(self, iterator: Any) -> dict[str, tf.Tensor]:
        iterator, logs = iterator if self.iterator is None else self.iterator, None
        for _ in range(self._model.steps_per_execution):
            batch = next(iterator, None)
            if batch is None:
                break
            logs = self._compiled(getattr(iterator, "element_spec", None))(batch)
        if logs is None and self._used() is not iterator:
            raise InputError(
                "The data set has no examples. If it is batched, is drop_remainder dropping them all?"
            )
        if logs is None:
            raise StopIteration
        self._used = weakref.ref(iterator)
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
