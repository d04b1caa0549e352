"""The paper's three attention patterns, as booleans `[batch, queries, keys]`.

Each takes segment ids `[batch, length]`: 0 on padding, and 1, 2, ... on the examples packed in a row.
No token sees another example, or padding.
"""

from keras import ops

from t5keras.layers.base import Tensor


def fully_visible_mask(query_segments: Tensor, key_segments: Tensor) -> Tensor:
    """Each token sees its whole example."""
    return ops.equal(ops.expand_dims(query_segments, 2), ops.expand_dims(key_segments, 1))


def causal_mask(segments: Tensor) -> Tensor:
    """Each token sees itself and what comes before it."""
    positions = ops.arange(ops.shape(segments)[1], dtype="int32")
    not_later = ops.greater_equal(ops.expand_dims(positions, 1), ops.expand_dims(positions, 0))
    return ops.logical_and(fully_visible_mask(segments, segments), not_later)


def prefix_mask(segments: Tensor, is_prefix: Tensor) -> Tensor:
    """Causal, but the tokens where `is_prefix` is not 0 all see each other."""
    is_prefix = ops.cast(is_prefix, "bool")
    both = ops.logical_and(ops.expand_dims(is_prefix, 2), ops.expand_dims(is_prefix, 1))
    return ops.logical_or(
        causal_mask(segments), ops.logical_and(both, fully_visible_mask(segments, segments))
    )


def mask_to_bias(mask: Tensor) -> Tensor:
    """Returns float32 `[batch, 1, queries, keys]` to add to logits.

    The penalty is finite, so that a query that may see nothing gets no NaN.
    """
    return ops.expand_dims(ops.cast(ops.logical_not(mask), "float32") * -1e9, 1)
