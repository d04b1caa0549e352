"""Tiny models on meshes of the four logical CPU devices."""

import functools

import numpy as np
import tensorflow as tf

from t5keras import Adafactor, CrossEntropy, MeshT5
from tests import tiny

INPUTS, TARGETS = tiny.sequences([5, 9, 3, 7, 4, 2, 6]), tiny.sequences([4, 2, 8, 3, 6, 1, 5], seed=1)


def config(**changes):
    return tiny.config(**{"num_heads": 4, **changes})


@functools.cache
def mirrored():
    return tf.distribute.MirroredStrategy([f"CPU:{index}" for index in range(4)])


def compiled(model, rate=0.01, **settings):
    """The tiny model's kernels are factored, and its position tables are not."""
    model.compile(Adafactor(rate, min_size_to_factor=16, **settings), CrossEntropy(0.01, 0.1))
    return model


def twin_of(model, batch, parts, **options):
    twin = MeshT5(model.config, model.tokenizer, mesh={"batch": batch, "model": parts}, **options)
    for name, weight in twin.named_weights().items():
        weight.assign(model.backbone.named_weights()[name].numpy())
    return twin


def weights(model):
    named = (model if isinstance(model, MeshT5) else model.backbone).named_weights()
    return {name: weight.numpy() for name, weight in named.items()}


def assert_close(ours, theirs, atol):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=atol, rtol=0, err_msg=name)


def train(model, steps=1):
    """Takes steps on one batch with uneven padding, and returns each step's logs."""
    batch = tiny.batch(model.config, INPUTS, TARGETS)
    return [model.train_on_batch(batch, return_dict=True) for _ in range(steps)]
