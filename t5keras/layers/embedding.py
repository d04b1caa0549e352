"""The token embedding, which is also the output matrix of a tied model."""

from typing import Any

import keras
from keras import ops

from t5keras.layers.base import ConfiguredLayer, Tensor, leading_shape, unless_blank
from t5keras.layers.projection import project


@keras.saving.register_keras_serializable(package="t5keras")
class Embedding(ConfiguredLayer):
    """Looks tokens up, and with `attend` scores a state against every token.

    ```python
    embedding = Embedding(config)
    x = embedding(tokens)          # [batch, length] -> [batch, length, d_model]
    logits = embedding.attend(x)   # [batch, length, vocab_size]
    ```
    """

    def build(self, _: Any = None) -> None:
        shape = (self.config.vocab_size, self.config.d_model)
        initializer = unless_blank(keras.initializers.RandomNormal(stddev=1.0))
        # Casting the rows that were looked up is cheaper than casting the table.
        self.table = self.add_weight(shape, initializer, name="table", autocast=False)

    def call(self, tokens: Tensor) -> Tensor:
        rows = ops.take(self.table, ops.reshape(tokens, (-1,)), axis=0)  # LiteRT looks up only a vector.
        shape = (*leading_shape(tokens, ops.ndim(tokens)), self.config.d_model)
        return ops.reshape(ops.cast(rows, "float32"), shape)

    def attend(self, x: Tensor) -> Tensor:
        x = ops.cast(x, self.compute_dtype) * self.config.d_model**-0.5
        return project(x, ops.cast(self.table, self.compute_dtype))


def nan_if_unknown(y: Tensor, tokens: Tensor, vocab_size: int) -> Tensor:
    """Returns `y`, or NaN if a token has no row. Compiled code cannot raise, and reads another row."""
    is_unknown = ops.any(ops.greater_equal(tokens, vocab_size))
    return y + ops.cast(ops.where(is_unknown, float("nan"), 0.0), y.dtype)
