"""Token accuracy."""

from typing import Any

import keras
import tensorflow as tf

from t5keras.layers.base import Tensor


@keras.saving.register_keras_serializable(package="t5keras")
class TokenAccuracy(keras.metrics.Accuracy):
    """The share of target tokens that have the highest logit."""

    def update_state(self, targets: Tensor, logits: Tensor, sample_weight: Any = None) -> None:
        likeliest = tf.math.top_k(logits).indices[..., 0]  # Several times faster than argmax on a CPU.
        super().update_state(targets, likeliest, sample_weight)
