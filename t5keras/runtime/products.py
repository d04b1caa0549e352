"""The network's products, each in the form that is fastest on the runtime that will run the graph.

All forms give the same result up to rounding. A decoding step, of length 1, is where they differ most.
"""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import keras
from keras import ops

from t5keras.runtime import cpu

Tensor = Any  # A tensor of the Keras backend.
Runtime = Literal["onednn", "onednn-avx512", "eigen", "litert"]  # The first three are TensorFlow's kernels.

_MAX_EINSUM_OUTPUTS = 16_384


def _tensorflow_kernels() -> Runtime:
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "1":
        return "eigen"
    return "onednn-avx512" if cpu.has_any("avx512f") else "onednn"


_DEFAULT = _tensorflow_kernels()
_runtime: contextvars.ContextVar[Runtime] = contextvars.ContextVar("runtime", default=_DEFAULT)


@contextlib.contextmanager
def tracing_for(runtime: Runtime) -> Iterator[None]:
    """Graphs that are traced in here get the products for `runtime`, instead of this process's."""
    token = _runtime.set(runtime)
    try:
        yield
    finally:
        _runtime.reset(token)


def linear(x: Tensor, kernel: Tensor) -> Tensor:
    """Returns `x` `[..., length, inputs]` times a kernel `[outputs, inputs]`, perhaps with its rows flat."""
    outputs, inputs = kernel.shape
    runtime, is_step = _runtime.get(), x.shape[-2] == 1
    if is_step and runtime == "eigen":  # It is far slower with the kernel last.
        return ops.transpose(ops.matmul(kernel, ops.transpose(ops.reshape(x, (-1, inputs)))))

    # With AVX-512 einsum suits a step, where matmul is twice as slow from 16 rows on. With AVX2 it takes a
    # fifth longer than matmul, and in 16 bits it is far slower on any CPU.
    prefers_matmul = runtime == "litert" or (runtime == "onednn" and _runs_in_tensorflow())
    is_float32 = keras.backend.standardize_dtype(x.dtype) == "float32"
    is_faster = is_float32 and (runtime == "onednn-avx512" if is_step else not prefers_matmul)
    # Some kernels add up all outputs of its gradient in one run, and lose digits on a vocabulary.
    # TensorFlow does not tell which kernels it runs, so this must not depend on `runtime`.
    is_exact = is_step or outputs <= _MAX_EINSUM_OUTPUTS
    if is_faster and is_exact:  # Without an option, Keras 3.16 would make it a matmul.
        rows = "abcdefgh"[: len(x.shape) - 1]
        return ops.einsum(f"{rows}i,oi->{rows}o", x, kernel, optimize="greedy")
    # Flat, or the kernel's gradient would be made once for each row.
    if _runs_in_tensorflow():
        return _tensorflow_matmul(ops.convert_to_tensor(x), ops.convert_to_tensor(kernel))
    return ops.matmul(ops.reshape(x, (-1, inputs)), ops.transpose(kernel))


def _tensorflow_matmul(x: Tensor, kernel: Tensor) -> Tensor:
    """Transposes neither the kernel nor its gradient. It has few ops, as each delays the first step."""
    import tensorflow as tf

    (outputs, inputs), leading = kernel.shape, tuple(x.shape)[:-1]
    y = tf.matmul(tf.reshape(x, (-1, inputs)), kernel, transpose_b=True)
    if leading.count(None) < 2:  # Then -1 stands for the unknown size.
        return y
    shape = tf.shape(x, tf.int32)
    if outputs != inputs:
        shape = tf.add(shape, [0] * len(leading) + [outputs - inputs])
    y = tf.reshape(y, shape)
    y.set_shape((*leading, outputs))
    return y


def shape_of(x: Tensor) -> tuple[Any, ...]:
    """Returns what `ops.shape` does. That has four ops for each unknown size, which are slow to trace."""
    if tuple(x.shape).count(None) < 2 or not _runs_in_tensorflow():
        return ops.shape(x)
    import tensorflow as tf

    sizes = zip(x.shape, tf.unstack(tf.shape(x, tf.int32)), strict=True)
    return tuple(size if known is None else known for known, size in sizes)


def _runs_in_tensorflow() -> bool:
    return bool(keras.config.backend() == "tensorflow") and _runtime.get() != "litert"


def dropout_mask(
    like: Tensor, noise_shape: Sequence[int | None], rate: float, seed: keras.random.SeedGenerator
) -> Tensor:
    """Returns what `keras.random.dropout` multiplies by. A None in `noise_shape` is the size of `like`."""
    if keras.config.backend() == "tensorflow" and not hasattr(like, "numpy"):  # In a graph.
        return _traced_mask()(ops.stop_gradient(like), tuple(noise_shape), rate, seed.next())
    return keras.random.dropout(_ones(like, noise_shape), rate, seed=seed)


@functools.cache
def _traced_mask() -> Callable:
    """Masks were a fifth of the ops in a training step's graph. As calls, they share a few traces.

    Keras 3.16 takes no tensor for a seed, so this draws as Keras does.
    """
    import tensorflow as tf

    def mask(like: Tensor, noise_shape: Sequence[int | None], rate: float, seed: Tensor) -> Tensor:
        seed = tf.cast(seed % (tf.int32.max - 1), tf.int32)
        return tf.nn.experimental.stateless_dropout(_ones(like, noise_shape), rate, seed)

    return tf.function(mask, autograph=False)


def _ones(like: Tensor, noise_shape: Sequence[int | None]) -> Tensor:
    return ops.ones([size or own for size, own in zip(noise_shape, ops.shape(like), strict=True)], like.dtype)
