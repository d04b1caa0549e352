"""A computation on the mesh, called like a function of host arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from t5keras.mesh.cores import Cores, Slices
from t5keras.mesh.dimensions import mesh_shape_and_rules
from t5keras.mesh.operations import Graph
from t5keras.mesh.shim import Tensor, mtf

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
        self._function = tf.function(self._trace, autograph=False)

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> dict[str, tf.Tensor]:
        return self.lower(inputs)({name: tf.constant(value) for name, value in inputs.items()})

    def lower(self, inputs: Mapping[str, np.ndarray]) -> Any:
        """Returns the concrete function for inputs of these shapes."""
        specs = {name: tf.TensorSpec(value.shape, value.dtype) for name, value in inputs.items()}
        return self._function.get_concrete_function(specs)

    def _trace(self, inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        layout, mesh = self._cores.layout, mtf.Mesh(Graph(inline=self._cores.uses_xla), "mesh")
        feeds, slices = {}, {}
        for name, value in inputs.items():
            whole = name in self._settings
            names = [name] if whole else ["batch", f"{name.split('_')[0]}_length"]
            feeds[name] = _Feed(mesh, list(map(mtf.Dimension, names, value.shape)), value.dtype)
            parts = [value] * layout.batch if whole else tf.split(value, layout.batch)
            slices[name] = [parts[core // layout.model] for core in range(layout.size)]
        outputs = self._build(mesh, {name: feed.outputs[0] for name, feed in feeds.items()})

        def lower(implementation: Any, own: Slices) -> Slices:
            for name, feed in feeds.items():
                feed.slices = own[name]
            lowering = mtf.Lowering(mesh.graph, {mesh: implementation}, autostack=False)
            return {name: lowering.tensors[y].to_laid_out_tensor().tensor_list for name, y in outputs.items()}

        results, host = self._cores.run(lower, slices), mtf.MeshImpl(*mesh_shape_and_rules(layout))
        return {name: host.combine_slices(results[name], y.shape, "CPU:0") for name, y in outputs.items()}


class _Feed(mtf.Operation):
    """An input whose slices are set before each lowering, as the replicas of a strategy share one graph."""

    def __init__(self, mesh: Any, dims: list[Any], dtype: tf.DType) -> None:
        super().__init__([], mesh, name="feed")
        self._outputs = [mtf.Tensor(self, mtf.Shape(dims), dtype)]
        self.slices: list[tf.Tensor] = []

    def lower(self, lowering: Any) -> None:
        mesh = lowering.mesh_impl(self)
        lowering.set_tensor_lowering(
            self.outputs[0], mesh.slicewise(tf.identity, mesh.LaidOutTensor(self.slices))
        )
