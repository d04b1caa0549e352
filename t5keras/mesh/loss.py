"""Cross-entropy and accuracy from logits that are split along the vocabulary."""

from typing import NamedTuple

import tensorflow as tf

from t5keras.mesh.dimensions import named
from t5keras.mesh.network import own_tokens
from t5keras.mesh.operations import per_core, per_core_many
from t5keras.mesh.shim import Tensor, mtf


class Objective(NamedTuple):
    """The settings of `CrossEntropy`."""

    z_loss: float = 0.0
    label_smoothing: float = 0.0


def token_losses(logits: Tensor, targets: Tensor, objective: Objective, shards: int) -> tuple[Tensor, Tensor]:
    """Returns each token's loss, and 1.0 where it is the likeliest. No core sees a whole row of logits."""
    vocab = logits.shape[-1]
    ids = mtf.range(logits.mesh, vocab, tf.int32)
    peak, likeliest = _likeliest(mtf.stop_gradient(logits), ids, shards)

    def sums(logits: tf.Tensor, peak: tf.Tensor, targets: tf.Tensor, ids: tf.Tensor) -> list[tf.Tensor]:
        places, is_here = own_tokens(targets, ids)
        expected = tf.gather(logits, places, batch_dims=2) * is_here
        if smoothing := objective.label_smoothing:
            expected = (1 - smoothing) * expected + smoothing / vocab.size * tf.reduce_sum(logits, axis=-1)
        return [tf.reduce_sum(tf.exp(logits - tf.stop_gradient(peak)[..., None]), axis=-1), expected]

    def loss(total: tf.Tensor, expected: tf.Tensor, peak: tf.Tensor) -> tf.Tensor:
        log_z = tf.math.log(total) + peak
        return tf.math.log(total) + (peak - expected) + objective.z_loss * tf.square(log_z)

    total, expected = per_core_many(sums, [logits, peak, targets, ids], [(targets.shape, tf.float32)] * 2)
    is_right = mtf.cast(mtf.equal(likeliest, mtf.cast(targets, tf.float32)), tf.float32)
    return per_core(loss, [total, expected, peak]), is_right


def _likeliest(logits: Tensor, ids: Tensor, shards: int) -> tuple[Tensor, Tensor]:
    """Returns the highest logit, and the first token that has it."""

    def own_best(logits: tf.Tensor, ids: tf.Tensor) -> list[tf.Tensor]:
        best = tf.math.top_k(logits)
        return [best.values, tf.cast(best.indices + ids[0], tf.float32)]

    (shard,), vocab_size = named(shards=shards), float(ids.size)
    peaks, tokens = per_core_many(own_best, [logits, ids], [([*logits.shape[:-1], shard], tf.float32)] * 2)
    peak = mtf.reduce_max(peaks, reduced_dim=shard)
    negated = per_core(
        lambda tokens, peaks, peak: -tf.where(peaks >= peak[..., None], tokens, vocab_size),
        [tokens, peaks, peak],
    )
    return peak, -mtf.reduce_max(negated, reduced_dim=shard)
