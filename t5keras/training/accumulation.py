"""Gradient accumulation that weighs every token equally."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from t5keras.layers.base import Tensor


class TokenWeightedUpdates:
    """Applies gradients so that accumulated batches give the same update as one large batch.

    With `gradient_accumulation_steps=k`, a Keras optimizer sums k gradients and divides by k, which gives
    a batch of few tokens the same say as a batch of many. Here the sum is kept at k times the mean over the
    tokens so far.
    """

    def __init__(self, optimizer: keras.Optimizer) -> None:
        self.optimizer = optimizer
        self._inner = getattr(optimizer, "inner_optimizer", optimizer)  # Under loss scaling.
        self._steps = self._inner.gradient_accumulation_steps
        if self._steps:
            self._tokens = tf.Variable(
                0.0, trainable=False, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA
            )

    @property
    def variables(self) -> list[tf.Variable]:
        return [self._tokens] if self._steps else []

    def apply(self, gradients: Sequence[Tensor], weights: Sequence[keras.Variable], tokens: Tensor) -> None:
        """Takes the gradients of the mean loss over `tokens` tokens."""
        if not self._steps:
            self.optimizer.apply(gradients, weights)
            return
        total = self._tokens + tokens
        share = tf.math.divide_no_nan(tokens, total)
        for variable in self._inner.variables:
            if variable.name.endswith("gradient_accumulator"):
                variable.assign(variable * tf.cast(1 - share, variable.dtype))
        dense = [tf.convert_to_tensor(gradient) for gradient in gradients]
        updates = tf.identity(self._inner.iterations)
        self.optimizer.apply([part * tf.cast(self._steps * share, part.dtype) for part in dense], weights)
        self._tokens.assign(tf.where(tf.identity(self._inner.iterations) > updates, 0.0, total))
