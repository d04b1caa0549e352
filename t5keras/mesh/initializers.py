"""T5's initial weights, drawn slice by slice."""

import math
import zlib
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from t5keras.config import T5Config
from t5keras.mesh.variables import ShardedVariable

_TRUNCATED_STDDEV = 0.87962566103423978  # Of a standard normal that is cut at ±2.


def initialize(variable: ShardedVariable, config: T5Config, seed: int) -> None:
    """Draws a weight in blocks that no valid mesh cuts through, so that every mesh gets the same values."""
    if variable.axis is None:
        variable.fill(lambda _: tf.ones(variable.shape))
        return
    blocks = math.gcd(config.num_heads, config.d_ff, config.vocab_size)
    shape = [size // blocks if axis == variable.axis else size for axis, size in enumerate(variable.shape)]
    seeds = np.random.default_rng([seed, zlib.crc32(variable.name.encode())]).integers(
        2**63, size=(blocks, 2)
    )
    draw, by_part = _distribution(variable.name, variable.shape, config), np.split(seeds, variable.parts)
    variable.fill(lambda part: tf.concat([draw(shape, block) for block in by_part[part]], variable.axis))


def _distribution(name: str, shape: tuple[int, ...], config: T5Config) -> Callable[..., tf.Tensor]:
    if "/position_bias/" in name:
        limit = math.sqrt(6 / sum(shape))
        return lambda block, seed: tf.random.stateless_uniform(block, seed, -limit, limit)
    stddev = 1.0 if name == "embedding/table" else shape[1] ** -0.5
    if "/query/" in name:
        stddev *= config.d_kv**-0.5
    if "/feed_forward/" in name or name == "output/kernel":
        return lambda block, seed: tf.random.stateless_truncated_normal(
            block, seed, stddev=stddev / _TRUNCATED_STDDEV
        )
    return lambda block, seed: tf.random.stateless_normal(block, seed, stddev=stddev)
