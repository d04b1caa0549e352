"""Variables that exist only as slices. Mesh TensorFlow's own keep a whole master copy as well."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from t5keras.errors import InputError
from t5keras.mesh.cores import Cores
from t5keras.mesh.dimensions import MESH_AXES
from t5keras.mesh.shim import Tensor, mtf


class ShardedVariable:
    """A float32 variable, in slices on the cores. `assign` and `numpy` take and give the whole tensor.

    Args:
        cores: Where it lives.
        name: Its name.
        dims: Its dimensions, whose names say along which one it is split.
        initializer: Makes the first value of a slice from its shape.
    """

    def __init__(
        self, cores: Cores, name: str, dims: Sequence[Any], initializer: Callable = tf.zeros
    ) -> None:
        self.name, self.dims, self.shape = name, list(dims), tuple(dim.size for dim in dims)
        self.axis = next((index for index, dim in enumerate(dims) if dim.name in MESH_AXES), None)
        self.parts = 1 if self.axis is None else cores.layout.model
        shape = [size // self.parts if axis == self.axis else size for axis, size in enumerate(self.shape)]
        self._storage = cores.allocate(name, lambda: initializer(shape))

    @property
    def slices(self) -> Sequence[tf.Variable]:
        """Each core's variable."""
        return self._storage.by_core

    def assign(self, value: Any) -> None:
        value = np.asarray(value, "float32")
        if value.shape != self.shape:
            raise InputError(f"{self.name} is {list(self.shape)}, so it cannot take {list(value.shape)}.")
        parts = np.split(value, self.parts, self.axis or 0)
        self.fill(lambda part: tf.constant(parts[part]), on_hosts=False)

    def fill(self, make: Callable[[int], tf.Tensor], on_hosts: bool = True) -> None:
        """Sets part `i` to `make(i)`, which runs once: by default on the machine that needs it first."""
        for part in range(self.parts):
            first, *copies = self.slices[part :: self.parts]
            host = tf.DeviceSpec.from_string(first.device if on_hosts else "")
            with tf.device(host.replace(device_type="CPU", device_index=0).to_string()):
                value = make(part)
            for variable in (first, *copies):
                with tf.device(variable.device):
                    value = tf.identity(value)  # From core to core, and not from here each time.
                    variable.assign(value)

    def numpy(self) -> np.ndarray:
        return np.concatenate([variable.numpy() for variable in self.slices[: self.parts]], self.axis or 0)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def is_finite(self) -> bool:
        flags = []
        for variable in self.slices[: self.parts]:
            with tf.device(variable.device):
                flags.append(tf.reduce_all(tf.math.is_finite(variable)))
        return all(flags)

    def bytes_by_core(self) -> np.ndarray:
        return np.array([math.prod(variable.shape) * variable.dtype.size for variable in self.slices])

    def on(self, mesh: Any) -> Tensor:
        """Returns its value in a graph, which `mtf.assign` takes too."""
        return _Variable(mesh, self.name, self.dims, self._storage.in_step).outputs[0]


class _Variable(mtf.Variable):
    def __init__(self, mesh: Any, name: str, dims: list[Any], variables: list[tf.Variable]) -> None:
        mtf.Operation.__init__(self, [], mesh, name=name)  # The constructor in between makes the master copy.
        self._dtype, self._trainable, self._variables = mtf.VariableDType(tf.float32), False, variables
        self._outputs = [mtf.Tensor(self, mtf.Shape(dims), tf.float32)]

    def lower(self, lowering: Any) -> None:
        mesh = lowering.mesh_impl(self)
        laid_out = lowering.variables[self] = _LaidOutVariable(mesh, self._variables)
        lowering.set_tensor_lowering(self.outputs[0], mesh.slicewise(_read, laid_out.slices))


class _LaidOutVariable:
    def __init__(self, mesh: Any, variables: list[tf.Variable]) -> None:
        self._mesh, self.slices = mesh, mesh.LaidOutTensor(variables)

    def assign_to_slices(self, _: Any, values: list[tf.Tensor]) -> list[tf.Operation]:
        """What `mtf.assign` calls. A `tf.function` runs the assignments unasked, so none is returned."""
        self._mesh.slicewise(_write, self.slices, self._mesh.LaidOutTensor(values))
        return []


def _read(variable: tf.Variable) -> tf.Tensor:
    return tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=tf.float32)


def _write(variable: tf.Variable, value: tf.Tensor) -> tf.Operation:
    return tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)
