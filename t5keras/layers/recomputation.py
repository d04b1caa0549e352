"""Runs a block without keeping its activations."""

import keras
from keras import ops

from t5keras.layers.attention import KeysAndValues
from t5keras.layers.base import Tensor
from t5keras.layers.block import Block


def call_recomputed(
    block: Block, x: Tensor, bias: Tensor, memory: KeysAndValues | None, memory_bias: Tensor | None
) -> Tensor:
    """Returns the block's output in training. Its second run, for the gradient, drops the same units."""
    weights = set(map(id, block.weights))
    seeds = [(state, ops.copy(state)) for state in block.variables if id(state) not in weights]
    advanced: list[Tensor] = []

    def run(x: Tensor, bias: Tensor, *cross: Tensor) -> Tensor:
        with keras.StatelessScope(seeds) as scope:
            y, _ = block(x, bias, cross[:2] or None, cross[2] if cross else None, training=True)
        if not advanced:
            advanced.extend(scope.get_current_value(state) for state, _ in seeds)
        return y

    y = keras.remat(run)(x, bias, *(() if memory is None else (*memory, memory_bias)))
    for (state, _), value in zip(seeds, advanced, strict=True):
        state.assign(value)
    return y
