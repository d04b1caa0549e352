"""T5's multi-head attention."""

from typing import Any

import keras
from keras import ops

from t5keras.config import T5Config
from t5keras.layers.base import Config, ConfiguredLayer, Tensor, leading_shape
from t5keras.layers.projection import Projection
from t5keras.runtime import products
from t5keras.runtime.activation_layouts import constrain

KeysAndValues = tuple[Tensor, Tensor]  # Each [batch, heads, length, d_kv].


@keras.saving.register_keras_serializable(package="t5keras")
class Attention(ConfiguredLayer):
    """Attention without the 1/√d_kv on its logits: T5 folds that into the query's initial scale.

    ```python
    attention = Attention(config)
    y = attention(x, bias=bias)                                 # x attends to itself
    y = attention(x, attention.keys_and_values(encoded), bias)  # x attends to an encoder's output
    ```

    `x` may have several rows for each row of keys, as the beams of one input do. `bias` is float32
    and broadcasts to `[key rows, heads, queries, keys]`. Any `past` comes before the keys of `x` itself.
    LiteRT is given the number of key `rows`, as it leaves its fast kernels to read a shape that they made.
    """

    def __init__(self, config: Config, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        d_model, d_kv = self.config.d_model, self.config.d_kv
        width, policy = self.config.num_heads * d_kv, self.dtype_policy
        self.query = Projection(d_model, width, (d_model * d_kv) ** -0.5, name="query", dtype=policy)
        self.key = Projection(d_model, width, d_model**-0.5, name="key", dtype=policy)
        self.value = Projection(d_model, width, d_model**-0.5, name="value", dtype=policy)
        self.combine = Projection(width, d_model, width**-0.5, name="output", dtype=self._residual_policy)
        self.dropout = self._make_dropout("dropout", noise_shape=(None, None, None, 1))

    def build(self, _: Any = None) -> None:
        for projection in (self.query, self.key, self.value, self.combine):
            projection.build()

    def keys_and_values(self, x: Tensor) -> KeysAndValues:
        if not self.built:
            self.build()
        keys, values = self._split_heads(self.key(x)), self._split_heads(self.value(x))
        return constrain(keys, "heads"), constrain(values, "heads")

    def call(
        self,
        x: Tensor,
        memory: KeysAndValues | None = None,
        bias: Tensor = None,
        training: bool = False,
        rows: Tensor = None,
        past: KeysAndValues | None = None,
    ) -> Tensor:
        keys, values = self.keys_and_values(x) if memory is None else memory
        queries = in_rows(self.query(x), products.shape_of(keys)[0] if rows is None else rows, self.config)
        queries = constrain(queries, "heads")
        if past is None:
            logits = ops.cast(_dot(queries, keys), "float32")
            weights = _softmax(logits if bias is None else logits + bias)  # [rows, heads, queries, keys]
            # All queries share one mask over the weights, which is the same as dropping rows of values.
            values = self.dropout(values, training=training)
            y = ops.matmul(ops.cast(weights, values.dtype), values)
        else:
            y = _attend_to_both(queries, past, (keys, values), bias)
        y = ops.transpose(constrain(y, "heads"), (0, 2, 1, 3))
        return self.combine(ops.reshape(y, (*leading_shape(x, 2), self.combine.inputs)))

    def _split_heads(self, x: Tensor) -> Tensor:
        """Turns `[batch, length, heads * d_kv]` into `[batch, heads, length, d_kv]`."""
        batch, length = leading_shape(x, 2)
        if x.shape[1] == 1:  # A single position needs no transpose.
            return ops.reshape(x, (batch, self.config.num_heads, 1, self.config.d_kv))
        x = ops.reshape(x, (batch, length, self.config.num_heads, self.config.d_kv))
        return ops.transpose(x, (0, 2, 1, 3))


def in_rows(x: Tensor, rows: Tensor, config: T5Config) -> Tensor:
    """Returns `[rows, heads, length, d_kv]`, given all heads of one token after the other."""
    return ops.transpose(ops.reshape(x, (rows, -1, config.num_heads, config.d_kv)), (0, 2, 1, 3))


def _dot(queries: Tensor, keys: Tensor) -> Tensor:
    return ops.matmul(queries, ops.transpose(keys, (0, 1, 3, 2)))


def _attend_to_both(queries: Tensor, past: KeysAndValues, new: KeysAndValues, bias: Tensor) -> Tensor:
    """Attends to the two as if they were joined, which would copy the whole cache at each step."""
    count = ops.shape(bias)[2]
    logits = _dot(queries, past[0]) + bias[..., :-count], _dot(queries, new[0]) + bias[..., -count:]
    largest = ops.maximum(*(ops.max(each, axis=3, keepdims=True) for each in logits))
    odds = [ops.exp(each - largest) for each in logits]
    total = ops.add(*(ops.sum(each, axis=3, keepdims=True) for each in odds))
    return (ops.matmul(odds[0], past[1]) + ops.matmul(odds[1], new[1])) / total


def _softmax(x: Tensor) -> Tensor:
    """Keras 3.16 warns of an axis of size 1, such as a text of one token has, unless it is in a tuple."""
    return ops.softmax(x, axis=(-1,) if x.shape[-1] == 1 else -1)
