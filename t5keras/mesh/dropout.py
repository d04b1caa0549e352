"""Dropout whose masks do not depend on the mesh."""

import itertools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from t5keras.config import T5Config
from t5keras.mesh.dimensions import named
from t5keras.mesh.operations import bind, per_core
from t5keras.mesh.shim import Tensor, mtf


def row_seeds(seed: int, step: int, rows: int) -> np.ndarray:
    """Returns a seed for each row of a step's batch. More rows at the end leave the others' as they are."""
    return np.random.default_rng([seed, step]).integers(2**31, size=rows, dtype="int32")


class Dropout:
    """Drops a unit by a hash of the row's seed, the site in the network and the unit's place in the whole.

    So cores that hold the same values drop the same ones, as does a block that runs again for its gradient.

    Args:
        config: The model's shape and its rate.
        seeds: `[batch]`. Without them, nothing is dropped.
    """

    def __init__(self, config: T5Config, seeds: Tensor = None) -> None:
        self._config, self._seeds, self._sites = config, seeds, itertools.count()
        self._units = {}
        if seeds is not None and config.dropout_rate:
            dims = named(d_model=config.d_model, d_ff=config.d_ff, heads=config.num_heads)
            self._units = {dim.name: mtf.range(seeds.mesh, dim, tf.int32) for dim in dims}

    def __call__(self, x: Tensor) -> Tensor:
        """Takes `[batch, length, width]`. All positions of a row share one mask."""
        return self._apply(bind(_drop_units, self._config.dropout_rate), x, x.shape[-1].name)

    def values(self, x: Tensor) -> Tensor:
        """Takes values `[batch, keys, d_heads]`, and drops a key for all queries of a head."""
        return self._apply(bind(_drop_keys, self._config.dropout_rate, self._config.num_heads), x, "heads")

    def _apply(self, drop: Callable, x: Tensor, units: str) -> Tensor:
        if not self._units:
            return x
        site = mtf.constant(x.mesh, next(self._sites), dtype=tf.int32)
        return per_core(drop, [x, self._seeds, site, self._units[units]])


def _drop_units(rate: float, x: tf.Tensor, seeds: tf.Tensor, site: tf.Tensor, units: tf.Tensor) -> tf.Tensor:
    return x * _mask(seeds, site, tf.reshape(units, [1, -1]), rate, x.dtype)


def _drop_keys(
    rate: float, num_heads: int, x: tf.Tensor, seeds: tf.Tensor, site: tf.Tensor, heads: tf.Tensor
) -> tf.Tensor:
    mask = _mask(seeds, site, tf.range(x.shape[1])[:, None] * num_heads + heads, rate, x.dtype)
    return tf.reshape(tf.reshape(x, [*mask.shape, -1]) * tf.expand_dims(mask, 3), x.shape)


def _mask(seeds: tf.Tensor, site: tf.Tensor, units: tf.Tensor, rate: float, dtype: tf.DType) -> tf.Tensor:
    """Returns `[batch, *units]`, of 0 and `1 / (1 - rate)`."""
    seeds, site, units = (tf.cast(value, tf.uint32) for value in (seeds, site, units))
    keys = tf.reshape(_mix(_mix(seeds) + site), [-1, 1, 1])
    bits = _mix(tf.bitwise.bitwise_xor(keys, _mix(units)))
    uniform = tf.cast(tf.bitwise.right_shift(bits, 8), tf.float32) * 2.0**-24
    return tf.cast(tf.cast(uniform >= rate, tf.float32) / (1 - rate), dtype)


def _mix(x: tf.Tensor) -> tf.Tensor:
    """MurmurHash3's finalizer: each bit of the input flips each bit of the output half of the time."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, shift)) * tf.constant(factor, tf.uint32)
    return x
