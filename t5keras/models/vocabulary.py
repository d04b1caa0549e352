"""Gives new tokens their rows in a model that is already built."""

import keras
import numpy as np

from t5keras.layers.base import unlocked
from t5keras.models.backbone import Backbone


def add_rows(backbone: Backbone, old_size: int, new_size: int) -> bool:
    """Initialises the tokens from `old_size` to `new_size`, and returns whether weights had to be replaced.

    A new token starts near the mean of the old ones, so that it is not generated before it is learned.
    """
    grows = new_size > backbone.config.vocab_size
    if grows:
        config = backbone.config._sized_for(new_size)
        backbone.config = backbone.embedding.config = config
    size, random = backbone.config.vocab_size, np.random.default_rng(old_size)

    def extended(rows: np.ndarray) -> np.ndarray:
        known = rows[:old_size].astype("float32")
        fresh = random.normal(known.mean(0), known.std(0) / 2, (size - old_size, rows.shape[1]))
        spare = rows[new_size:] if not grows else fresh[new_size - old_size :]
        return np.concatenate([known, fresh[: new_size - old_size], spare], dtype="float32")

    _assign(backbone.embedding, "table", extended(backbone.embedding.table.numpy()))
    if backbone.head is not None:
        _assign(backbone.head, "kernel", extended(backbone.head.kernel.numpy()))
        backbone.head.outputs = size
    return grows


def _assign(layer: keras.Layer, name: str, value: np.ndarray) -> None:
    old = getattr(layer, name)
    if tuple(old.shape) != value.shape:
        delattr(layer, name)
        with unlocked(layer):
            new = layer.add_weight(value.shape, "zeros", name=name, autocast=name != "table")
            new._path, new.trainable = old.path, old.trainable
            setattr(layer, name, new)
    getattr(layer, name).assign(value.astype(old.dtype))
