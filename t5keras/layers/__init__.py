"""The Keras layers of T5. They compute with `keras.ops` only."""

from t5keras.layers.adapter import Adapter
from t5keras.layers.attention import Attention
from t5keras.layers.block import Block
from t5keras.layers.embedding import Embedding
from t5keras.layers.feed_forward import FeedForward
from t5keras.layers.masks import causal_mask, fully_visible_mask, mask_to_bias, prefix_mask
from t5keras.layers.norm import Norm
from t5keras.layers.projection import Projection
from t5keras.layers.relative_position_bias import RelativePositionBias
from t5keras.layers.stack import Stack

__all__ = [
    "Adapter",
    "Attention",
    "Block",
    "Embedding",
    "FeedForward",
    "Norm",
    "Projection",
    "RelativePositionBias",
    "Stack",
    "causal_mask",
    "fully_visible_mask",
    "mask_to_bias",
    "prefix_mask",
]
