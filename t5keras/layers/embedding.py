"""The token embedding, which is also the output matrix of a tied model."""

from typing import Any

import keras
from keras import ops

from t5keras.layers.base import ConfiguredLayer, Tensor, unless_blank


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
        return ops.cast(ops.take(self.table, tokens, axis=0), "float32")

    def attend(self, x: Tensor, few_rows: bool = False) -> Tensor:
        """Returns logits. `few_rows` picks the order of operands that is faster for one decoding step."""
        table = ops.cast(self.table, self.compute_dtype)
        rows = ops.reshape(ops.cast(x, self.compute_dtype), (-1, self.config.d_model))
        rows = rows * self.config.d_model**-0.5
        if few_rows:
            logits = ops.transpose(ops.matmul(table, ops.transpose(rows)))
        else:
            logits = ops.matmul(rows, ops.transpose(table))
        return ops.reshape(logits, (*ops.shape(x)[:-1], self.config.vocab_size))
