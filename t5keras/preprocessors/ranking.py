"""Rank classification: the model scores each candidate, and the likeliest one is its answer."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from t5keras.errors import InputError

Extract = Callable[[Mapping[str, Any]], Any]

_MODES = ("train", "eval", "fewshot_eval")


def rank_classification(
    ds: tf.data.Dataset,
    inputs_fn: Extract,
    targets_fn: Extract,
    is_correct_fn: Extract,
    weight_fn: Extract | None = None,
    mode: str = "eval",
) -> tf.data.Dataset:
    """Gives one example a candidate, with `is_correct` and `idx`, which is `[example, candidate]`.

    Args:
        ds: The examples.
        inputs_fn: Returns an example's inputs, one a candidate.
        targets_fn: Returns its targets, one a candidate.
        is_correct_fn: Returns whether each candidate is right.
        weight_fn: Returns the example's `weight`, a scalar.
        mode: `eval` gives every candidate, `train` only the right ones, and `fewshot_eval` gives an
            example's candidates together as one batch.
    """
    if mode not in _MODES:
        raise InputError(f"The mode is {mode!r}. It must be one of {', '.join(_MODES)}.")

    def candidates(number: tf.Tensor, example: Mapping[str, Any]) -> dict[str, Any]:
        is_correct = tf.cast(is_correct_fn(example), tf.bool)
        shape = tf.shape(is_correct)
        result = {
            "idx": tf.stack([tf.fill(shape, tf.cast(number, tf.int32)), tf.range(shape[0])], axis=1),
            "inputs": tf.convert_to_tensor(inputs_fn(example)),
            "targets": tf.convert_to_tensor(targets_fn(example)),
            "is_correct": is_correct,
        }
        if weight_fn is not None:
            result["weight"] = tf.fill(shape, tf.cast(weight_fn(example), tf.float32))
        return result

    batches = ds.enumerate().map(candidates, num_parallel_calls=tf.data.AUTOTUNE)
    if mode == "fewshot_eval":
        return batches
    return batches.unbatch().filter(lambda one: one["is_correct"]) if mode == "train" else batches.unbatch()
