"""Dropout whose mask is shared along some axes."""

from typing import Any

import keras
from keras import ops


class SharedDropout(keras.layers.Dropout):
    """Keras's dropout with a `noise_shape`, in one pass over the input where that takes two slow ones."""

    def call(self, inputs: Any, training: bool = False) -> Any:
        if not training or not self.rate:
            return inputs
        shape = [size or own for size, own in zip(self.noise_shape, ops.shape(inputs), strict=True)]
        return inputs * super().call(ops.ones(shape, inputs.dtype), training=True)
