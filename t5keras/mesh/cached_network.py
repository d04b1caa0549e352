"""The network for one token at a time."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from t5keras.layers import causal_mask, fully_visible_mask
from t5keras.mesh.dimensions import named
from t5keras.mesh.network import KeysAndValues, Network, attention, mask, split_heads
from t5keras.mesh.operations import bind, per_core, per_core_many
from t5keras.mesh.shim import Tensor, mtf

Cache = dict[str, KeysAndValues]  # By layer. Each is [batch, beams, heads, capacity, d_kv].


class CachedNetwork(Network):
    """Reads a batch of inputs, and then gives the logits of one step after another.

    The beams of an input take the place of the length, so they share its memory and stay on its cores.

    Args:
        network: Reads the inputs.
        tokens: `[batch, length]`: an encoder's inputs, or a single stack's `0, inputs`, padded in front.
        real: 1 where those are no padding.
        beams: The dimension of an input's hypotheses.
        max_length: The most steps.
    """

    def __init__(self, network: Network, tokens: Tensor, real: Tensor, beams: Any, max_length: int) -> None:
        super().__init__(network.config, network.weights, network.dtype)
        config, (batch, length) = self.config, tokens.shape
        self._heads, self._d_kv = named(heads=config.num_heads, d_kv=config.d_kv)
        # The last token of a prefix is fed again as the first step. It sees the same keys there.
        self._start = 0 if config.has_encoder else length.size - 1
        (capacity,) = named(keys=self._start + max_length)
        self._cache_dims = [batch, beams, self._heads, capacity, self._d_kv]
        blocks = [f"decoder/block_{index}" for index in range(config.num_decoder_layers)]
        self._encoded = self._memory_visible = None
        if config.has_encoder:
            self._encoded = network.encode(tokens, real)
            self._memory_visible = per_core(
                lambda real: real[:, None] > 0, [real], [batch, *named(queries=1), length], tf.bool
            )
            self._memory = {
                name: [self._split_heads(x) for x in network.project_keys(name, self._encoded)]
                for name in (f"{block}/cross_attention" for block in blocks)
            }
            self._real = mtf.ones(tokens.mesh, [batch, capacity], tf.int32)
            self.first_tokens = mtf.zeros(tokens.mesh, [batch], tf.int32)
            self.first_cache = {
                f"{block}/self_attention": (self._empty(tokens.mesh), self._empty(tokens.mesh))
                for block in blocks
            }
        else:
            visible = mask(fully_visible_mask, real, real) if self.sees_prefix else mask(causal_mask, real)
            network.stack("decoder", tokens, network.bias("decoder", visible, self.sees_prefix))
            self._real = per_core(
                lambda real: tf.pad(real, [[0, 0], [0, max_length - 1]], constant_values=1),
                [real],
                [batch, capacity],
            )
            self.first_tokens = per_core(lambda tokens: tokens[:, -1], [tokens], [batch])
            self.first_cache = {
                name: (self._filled(keys), self._filled(values))
                for name, (keys, values) in network.keys_and_values.items()
            }

    def step(self, tokens: Tensor, step: Tensor, cache: Cache) -> tuple[Tensor, Cache]:
        """Takes `[batch, beams]`. Returns logits `[batch, beams, vocab]`, and the updated cache."""
        self._cache, self._position = dict(cache), step + self._start
        batch, capacity = self._real.shape
        visible = per_core(
            lambda real, position: ((real > 0) & (tf.range(capacity.size) <= position))[:, None],
            [self._real, self._position],
            [batch, *named(queries=1), capacity],
            tf.bool,
        )
        bias = self.bias("decoder", visible, self.sees_prefix, self._position)
        return self.logits(
            self.stack("decoder", tokens, bias, self._encoded, self._memory_visible)
        ), self._cache

    def attend(self, name: str, queries: Tensor, source: Tensor, bias: Tensor) -> Tensor:
        if name not in self._cache:
            return per_core(attention, [queries, *self._memory[name], bias])
        inputs = [queries, bias, self._position, *self.project_keys(name, source), *self._cache[name]]
        outputs = [(x.shape, x.dtype) for x in (queries, *self._cache[name])]
        y, keys, values = per_core_many(_attend_to_cache, inputs, outputs, inline=True)
        self._cache[name] = keys, values
        return y

    def _split_heads(self, x: Tensor) -> Tensor:
        batch, length, _ = x.shape
        return per_core(bind(split_heads, self.config.d_kv), [x], [batch, self._heads, length, self._d_kv])

    def _empty(self, mesh: Any) -> Tensor:
        return mtf.broadcast(mtf.zeros(mesh, [], self.dtype), self._cache_dims)

    def _filled(self, x: Tensor) -> Tensor:
        _, beams, _, capacity, _ = self._cache_dims
        return per_core(bind(_fill_cache, beams.size, capacity.size, self.config.d_kv), [x], self._cache_dims)


def reorder(cache: Mapping[str, KeysAndValues], parents: Tensor) -> Cache:
    """Gives each hypothesis the cache of its parent, which `parents` numbers among its core's hypotheses."""
    return {
        name: (per_core(_take, [keys, parents]), per_core(_take, [values, parents]))
        for name, (keys, values) in cache.items()
    }


def _take(x: tf.Tensor, parents: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(x, [-1, *x.shape[2:]]), parents)


def _fill_cache(beams: int, capacity: int, d_kv: int, x: tf.Tensor) -> tf.Tensor:
    x = split_heads(d_kv, tf.pad(x, [[0, 0], [0, capacity - x.shape[1]], [0, 0]]))
    return tf.tile(x[:, None], [1, beams, 1, 1, 1])


def _attend_to_cache(
    queries: tf.Tensor, bias: tf.Tensor, position: tf.Tensor, *parts: tf.Tensor
) -> list[tf.Tensor]:
    """Takes a token's keys and values, and then the cache's. Returns the result and the new cache."""
    rows, beams, heads, capacity, d_kv = parts[-1].shape
    slots = tf.range(rows * beams * heads)[:, None] * capacity + position
    cache = [
        tf.tensor_scatter_nd_update(tf.reshape(old, [-1, d_kv]), slots, tf.reshape(new, [-1, d_kv]))
        for new, old in zip(parts[:2], parts[2:], strict=True)
    ]
    keys, values = (tf.reshape(x, [rows * beams, heads, capacity, d_kv]) for x in cache)
    bias = tf.reshape(tf.tile(bias, [1, beams, 1, 1]), [rows * beams, heads, 1, capacity])
    y = attention(tf.reshape(queries, [rows * beams, 1, -1]), keys, values, bias)
    return [tf.reshape(y, queries.shape), *(tf.reshape(x, parts[-1].shape) for x in cache)]
