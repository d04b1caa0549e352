"""A dense layer without a bias."""

from typing import Any

import keras
from keras import ops

from t5keras.layers.base import Tensor, unless_blank


@keras.saving.register_keras_serializable(package="t5keras")
class Projection(keras.Layer):
    """Multiplies the last axis by a kernel `[inputs, outputs]`.

    ```python
    Projection(512, 2048, stddev=512**-0.5)(x)   # [batch, length, 512] -> [batch, length, 2048]
    ```

    Args:
        inputs: Width of the input.
        outputs: Width of the output.
        stddev: Standard deviation of the normal that the kernel is drawn from.
        truncated: Whether to cut that normal at two deviations, and widen it to keep `stddev`.
    """

    def __init__(self, inputs: int, outputs: int, stddev: float, truncated: bool = False, **kwargs: Any):
        super().__init__(**kwargs)
        self.inputs, self.outputs, self.stddev, self.truncated = inputs, outputs, stddev, truncated

    def build(self, _: Any = None) -> None:
        distribution = "truncated_normal" if self.truncated else "untruncated_normal"
        initializer = keras.initializers.VarianceScaling(self.stddev**2 * self.inputs, "fan_in", distribution)
        self.kernel = self.add_weight((self.inputs, self.outputs), unless_blank(initializer), name="kernel")

    def call(self, x: Tensor) -> Tensor:
        # One flat product: a batched one would make the kernel's gradient once for each row.
        y = ops.matmul(ops.reshape(x, (-1, self.inputs)), self.kernel)
        return ops.reshape(y, (*ops.shape(x)[:-1], self.outputs))

    def compute_output_shape(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*shape[:-1], self.outputs)
