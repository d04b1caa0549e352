"""The model's features, under seqio's names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from t5keras.config import T5Config
from t5keras.errors import InputError

Features = dict[str, tf.Tensor]

NAMES = (
    "encoder_input_tokens",
    "encoder_segment_ids",
    "decoder_input_tokens",
    "decoder_target_tokens",
    "decoder_segment_ids",
    "decoder_loss_weights",
    "decoder_causal_attention",
)


def are_features(value: Any) -> bool:
    return isinstance(value, Mapping) and any(name in value for name in NAMES)


def lengths(tokens: tf.Tensor) -> tf.Tensor:
    """Returns the length of each row up to its last token: `[[5, 6, 1, 0], [7, 1, 0, 0]]` gives `[3, 2]`."""
    ends = tf.cast(tokens > 0, tf.int32) * tf.range(1, tf.shape(tokens)[-1] + 1)
    return tf.maximum(tf.reduce_max(ends, axis=-1), 0)


def shift_right(tokens: tf.Tensor) -> tf.Tensor:
    return tf.pad(tokens, [[0, 0], [1, 0]])[:, :-1]


def from_pairs(config: T5Config, inputs: tf.Tensor, targets: tf.Tensor, weights: Any = 1.0) -> Features:
    """Returns one row of features for each pair of padded ids. `weights` scales each pair's loss.

    With inputs `[[7, 8, 1]]` and targets `[[9, 1]]`, a single stack gets:

        decoder_target_tokens     [[7, 8, 1, 9, 1]]
        decoder_input_tokens      [[0, 7, 8, 1, 9]]
        decoder_causal_attention  [[1, 1, 1, 1, 0]]
        decoder_loss_weights      [[0, 0, 0, 1, 1]]
    """
    if config.has_encoder:
        features, counts = {"encoder_input_tokens": inputs}, targets > 0
    else:
        prefix = lengths(inputs)
        parts = [tf.RaggedTensor.from_tensor(ids, lengths(ids)) for ids in (inputs, targets)]
        targets = tf.concat(parts, axis=1).to_tensor()
        positions = tf.range(tf.shape(targets)[1])
        features = {"decoder_causal_attention": tf.cast(positions <= prefix[:, None], tf.int32)}
        counts = (targets > 0) & (positions >= prefix[:, None])
    return {
        **features,
        "decoder_input_tokens": shift_right(targets),
        "decoder_target_tokens": targets,
        "decoder_loss_weights": tf.cast(counts, tf.float32)
        * tf.reshape(tf.cast(weights, tf.float32), [-1, 1]),
    }


def check(config: T5Config, names: Mapping[str, Any], needs: str = "decoder_target_tokens") -> None:
    """Refuses features that do not fit the architecture."""
    has = f"The features are {', '.join(map(str, names))}."
    if needs not in names:
        raise InputError(f"The model needs the feature {needs}. {has}")
    if config.has_encoder != ("encoder_input_tokens" in names):
        converter = "EncDecFeatureConverter" if config.has_encoder else "DecoderFeatureConverter"
        verb = "needs" if config.has_encoder else "has no encoder for"
        raise InputError(
            f"The {config.architecture} architecture {verb} encoder_input_tokens. {has} "
            f"Use seqio.{converter}."
        )
    if config.has_encoder and ("encoder_segment_ids" in names) != ("decoder_segment_ids" in names):
        raise InputError(f"Packed features need both encoder_segment_ids and decoder_segment_ids. {has}")


def check_ids(config: T5Config, batch: Mapping[str, Any]) -> None:
    """Refuses ids past the vocabulary, in a batch on the host. XLA and GPUs would read some other row."""
    for name in (name for name in NAMES if name.endswith("_tokens") and name in batch):
        if (highest := np.asarray(batch[name]).max(initial=0)) >= config.vocab_size:
            raise InputError(
                f"{name} holds the id {highest}, but vocab_size is {config.vocab_size}. "
                "Tokenize with this model's own tokenizer."
            )


def complete(batch: Mapping[str, tf.Tensor]) -> Features:
    """Returns a batch of features with the known names only, fixed dtypes, and defaults filled in."""
    features = {name: tf.maximum(tf.cast(batch[name], tf.int32), 0) for name in NAMES if name in batch}
    targets = features["decoder_target_tokens"]
    weights = tf.cast(batch.get("decoder_loss_weights", 1), tf.float32)
    if weights.shape.rank == 1:  # One for each example.
        weights = weights[:, None]
    features["decoder_loss_weights"] = weights * tf.cast(targets > 0, tf.float32)
    if "decoder_input_tokens" not in features:
        segments = features.get("decoder_segment_ids", tf.ones_like(targets))
        features["decoder_input_tokens"] = tf.where(
            segments == shift_right(segments), shift_right(targets), 0
        )
    return features


def of_step(data: Any) -> Features:
    """Returns what Keras gives a step, features or `(x, y, sample_weight)`, as complete features."""
    x, y, sample_weight = (*data, None, None)[:3] if isinstance(data, tuple | list) else (data, None, None)
    if not isinstance(x, Mapping):
        raise InputError(
            "A single step takes a batch of seqio's model features. For text, use fit or evaluate."
        )
    batch = complete(x if y is None else {**x, "decoder_target_tokens": y})
    if sample_weight is not None:
        weights = tf.cast(sample_weight, tf.float32)
        batch["decoder_loss_weights"] *= weights[:, None] if weights.shape.rank == 1 else weights
    return batch


def split_rows(batch: Features, count: int) -> Features:
    """Turns `[rows, length]` into `[count, rows / count, length]`. Rows of padding make up the number."""

    def split(values: tf.Tensor) -> tf.Tensor:
        rows, length = (size or tf.shape(values)[axis] for axis, size in enumerate(values.shape))
        each = -(-rows // count)
        return tf.reshape(tf.pad(values, [[0, each * count - rows], [0, 0]]), [count, each, length])

    return {name: split(values) for name, values in batch.items()}


def stack(batches: Sequence[Features], rows: int) -> Features:
    """Pads batches to `rows` rows of their greatest length, and returns `[batches, rows, length]`."""
    stacked = {}
    for name in batches[0]:
        parts = [np.asarray(batch[name]) for batch in batches]
        shape = np.array([rows, max(part.shape[1] for part in parts)])
        stacked[name] = tf.constant(
            np.stack([np.pad(part, [(0, more) for more in shape - part.shape]) for part in parts])
        )
    return stacked
