"""A computation on the mesh, called like a function of host arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from t5keras.mesh.computation import Computation
from t5keras.mesh.cores import Cores
from t5keras.mesh.shim import Tensor

Build = Callable[[Any, dict[str, Tensor]], dict[str, Tensor]]


class Program:
    """Builds and lowers a graph of Mesh TensorFlow, once for each shape of its inputs.

    ```python
    total = Program(cores, lambda mesh, inputs: {"sum": mtf.reduce_sum(inputs["decoder_loss_weights"])})
    total({"decoder_loss_weights": weights})["sum"]
    ```

    Args:
        cores: Where it runs.
        build: Takes an `mtf.Mesh` and the inputs, and returns the outputs.
        settings: The inputs that every core gets whole. Each other one is `[batch]` or `[batch, length]`.
    """

    def __init__(self, cores: Cores, build: Build, settings: Sequence[str] = ()) -> None:
        self._cores, self._build, self._settings = cores, build, settings
        self._compiled: dict[tuple, Callable] = {}

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> dict[str, tf.Tensor]:
        key = tuple(sorted((name, value.shape) for name, value in inputs.items()))
        if key not in self._compiled:
            self._compiled[key] = self._cores.compile(self.computation(inputs))
        return self._compiled[key]({name: tf.constant(value) for name, value in inputs.items()})

    def computation(self, inputs: Mapping[str, np.ndarray]) -> Computation:
        computation = Computation(self._cores.layout, inline=self._cores.uses_xla)
        for name, value in inputs.items():
            dims = [name] if name in self._settings else ["batch", f"{name.split('_')[0]}_length"]
            computation.add_input(name, dims, value)
        computation.outputs = self._build(computation.mesh, dict(computation.inputs))
        return computation
