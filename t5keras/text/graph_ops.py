"""The tokenizer as TensorFlow ops.

Each call makes its own SentencePiece op, which loads the model once. A graph so captures no resource
from outside: a SavedModel has nothing to track, and `tf.random.set_seed`, which frees the resources of
eager ops, breaks nothing.
"""

from typing import Any

import tensorflow as tf
import tensorflow_text

from t5keras.text.pieces import EOS_ID, PAD_ID, UNK_ID


def encode(model: bytes, sentinel_pattern: str | None, strings: Any, add_eos: bool) -> Any:
    # Bytes that are not UTF-8 become U+FFFD, as in Python. SentencePiece would read them as <unk>.
    strings = tf.strings.unicode_transcode(tf.convert_to_tensor(strings, tf.string), "UTF-8", "UTF-8")
    if sentinel_pattern is not None:
        strings = tf.strings.regex_replace(strings, sentinel_pattern, r" \0 ")
    return tensorflow_text.SentencepieceTokenizer(model, add_eos=add_eos).tokenize(strings)


def cut(rows: tf.RaggedTensor, limit: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns ids `[rows, limit]`, padded with 0, whose last token is EOS, and the length of each row."""
    lengths = tf.cast(tf.minimum(rows.row_lengths(), limit), tf.int32)
    is_last = tf.range(limit) == lengths[:, None] - 1
    return tf.where(is_last, EOS_ID, rows.to_tensor(PAD_ID, shape=[None, limit])), lengths


def decode(model: bytes, vocab_size: int, ids: Any) -> Any:
    if not isinstance(ids, tf.RaggedTensor):
        ids = tf.convert_to_tensor(ids)
    ids = tf.cast(ids, tf.int32)
    if isinstance(ids, tf.RaggedTensor):
        ids = ids.to_tensor(PAD_ID)
    ended = tf.cumsum(tf.cast(tf.equal(ids, EOS_ID), tf.int32), axis=-1) > 0
    ids = tf.where(ids < vocab_size, ids, UNK_ID)
    kept = tf.ragged.boolean_mask(ids, tf.logical_and(ids > PAD_ID, tf.logical_not(ended)))
    return tensorflow_text.SentencepieceTokenizer(model).detokenize(kept)
