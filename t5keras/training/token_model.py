"""Keras's training and test steps, with every real target token weighing the same."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from t5keras.data import features
from t5keras.errors import InputError
from t5keras.layers.base import Tensor
from t5keras.training.accumulation import TokenWeightedUpdates
from t5keras.training.accuracy import TokenAccuracy
from t5keras.training.adafactor import Adafactor
from t5keras.training.loss import resolve_loss
from t5keras.training.step_function import StepFunction


class TokenModel(keras.Model):
    """A model from seqio's features to logits, whose loss and metrics are means over target tokens."""

    optimizer: Any
    train_function: Any
    test_function: Any

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})

    def compile(
        self,
        optimizer: Any = None,
        loss: Any = None,
        metrics: list[Any] | None = None,
        weighted_metrics: list[Any] | None = None,
        jit_compile: bool | str = False,
        **kwargs: Any,
    ) -> None:
        """Keras's `compile`. The defaults are the paper's for fine-tuning: Adafactor at 0.001, cross-entropy.

        Token accuracy is always logged, and every metric ignores padding. XLA is off unless asked for,
        because batches are packed to shapes of their own.
        """
        given = [*(metrics or []), *(weighted_metrics or [])]
        others = [metric for metric in given if getattr(metric, "name", metric) != "accuracy"]
        super().compile(
            optimizer=Adafactor() if optimizer is None else optimizer,
            loss=resolve_loss(loss),
            weighted_metrics=[TokenAccuracy(), *others],
            jit_compile=jit_compile is True,
            **kwargs,
        )
        with self.distribute_strategy.scope():
            self._updates = TokenWeightedUpdates(self.optimizer)
            # Keras would make the metrics' variables during the first trace, which then costs a second one.
            self._compile_metrics.build(tf.zeros([1], tf.int32), tf.zeros([1, 2]))

    def get_compile_config(self) -> dict[str, Any]:
        return {**super().get_compile_config(), "has_trained": self.optimizer.built}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        arguments = keras.saving.deserialize_keras_object(config)
        has_trained = arguments.pop("has_trained")
        self.compile(**arguments)
        if has_trained:  # Its state is about to be loaded.
            self.optimizer.build(self.trainable_variables)

    def _restart_optimizer(self) -> None:
        self.optimizer = type(self.optimizer).from_config(self.optimizer.get_config())
        self._updates = TokenWeightedUpdates(self.optimizer)
        self.train_function = self.test_function = self.predict_function = None

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """Returns the mean loss of the logits `y_pred` over the real target tokens of the features `x`."""
        batch = _as_features((x, y, sample_weight))
        weights = batch["decoder_loss_weights"]
        per_token: Any = getattr(self.loss, "call", self.loss)
        losses = per_token(batch["decoder_target_tokens"], y_pred)
        return tf.math.divide_no_nan(tf.reduce_sum(losses * weights), tf.reduce_sum(weights)) + sum(
            self.losses
        )

    def fit_iterator(self, iterator: Any, **kwargs: Any) -> keras.callbacks.History:
        """Runs Keras's `fit` on an iterator of batches that the caller keeps, to save its position."""
        self.make_train_function()
        steps = self.train_function
        steps.iterator = iterator
        try:
            return super().fit(tf.data.Dataset.from_tensors([0]).repeat(), shuffle=False, **kwargs)
        finally:
            steps.iterator = None

    def training_state(self) -> list[tf.Variable]:
        """Returns what decides the next update besides the weights: the optimizer's and dropout's state."""
        self.make_train_function()
        weights = set(map(id, self.weights))
        seeds = [variable for variable in self.variables if id(variable) not in weights]
        return [variable.value for variable in (*self.optimizer.variables, *seeds)] + self._updates.variables

    def make_train_function(self, force: bool = False) -> None:
        if force or not isinstance(self.train_function, StepFunction):
            if not self.optimizer.built:  # Weights made during a trace would cost a second one.
                with self.distribute_strategy.scope():
                    self.optimizer.build(self.trainable_weights)
            self.train_function = StepFunction(self, self.train_step)

    def make_test_function(self, force: bool = False) -> None:
        if force or not isinstance(self.test_function, StepFunction):
            self.test_function = StepFunction(self, self.test_step)

    # AutoGraph has nothing to convert in the steps, and would take seconds to find that out.
    @tf.autograph.experimental.do_not_convert
    def train_step(self, data: Any) -> dict[str, Tensor]:
        batch = _as_features(data)
        tokens = tf.reduce_sum(batch["decoder_loss_weights"])
        all_tokens = tf.distribute.get_replica_context().all_reduce("SUM", tokens)
        with tf.GradientTape() as tape:
            logits = self(batch, training=True)
            loss = self.compute_loss(batch, y_pred=logits)
            # The optimizer sums gradients over replicas, so each gives its share of the global mean.
            objective = self.optimizer.scale_loss(loss * tf.math.divide_no_nan(tokens, all_tokens))
        weights = self.trainable_weights
        self._updates.apply(tape.gradient(objective, weights), weights, all_tokens)
        return self._log(batch, logits, loss)

    @tf.autograph.experimental.do_not_convert
    def test_step(self, data: Any) -> dict[str, Tensor]:
        batch = _as_features(data)
        logits = self(batch, training=False)
        return self._log(batch, logits, self.compute_loss(batch, y_pred=logits, training=False))

    def _log(self, batch: features.Features, logits: Tensor, loss: Tensor) -> dict[str, Tensor]:
        # Flat, because Keras's metrics would first average within each row, padding included.
        targets, weights = (
            tf.reshape(batch[f"decoder_{name}"], [-1]) for name in ("target_tokens", "loss_weights")
        )
        logits = tf.reshape(logits, [-1, logits.shape[-1]])
        loss_tracker = next(metric for metric in self.metrics if metric.name == "loss")
        loss_tracker.update_state(loss, sample_weight=tf.reduce_sum(weights))
        return self.compute_metrics(batch, targets, logits, weights)


def _as_features(data: Any) -> features.Features:
    x, y, sample_weight = (
        (data, None, None) if isinstance(data, Mapping) else keras.utils.unpack_x_y_sample_weight(data)
    )
    if not isinstance(x, Mapping):
        raise InputError(
            "A single step takes a batch of seqio's model features. For text, use fit or evaluate."
        )
    batch = features.complete(x if y is None else {**x, "decoder_target_tokens": y})
    if sample_weight is not None:
        weights = tf.cast(sample_weight, tf.float32)
        batch["decoder_loss_weights"] *= weights[:, None] if weights.shape.rank == 1 else weights
    return batch
