"""T5's layer norm."""

from typing import Any

import keras
from keras import ops

from t5keras.layers.base import ConfiguredLayer, Tensor


@keras.saving.register_keras_serializable(package="t5keras")
class Norm(ConfiguredLayer):
    """Divides by the root mean square and applies a learned gain. It has no mean and no bias.

    ```python
    Norm(config)(x)   # [..., d_model] in float32 -> [..., d_model] in the compute dtype
    ```
    """

    def build(self, _: Any = None) -> None:
        self.scale = self.add_weight((self.config.d_model,), "ones", name="scale", autocast=False)

    def call(self, x: Tensor) -> Tensor:
        x = ops.cast(x, "float32")
        mean_square = ops.mean(ops.square(x), axis=-1, keepdims=True)
        x = x * ops.rsqrt(mean_square + self.config.norm_epsilon)
        return ops.cast(x * ops.cast(self.scale, "float32"), self.compute_dtype)
