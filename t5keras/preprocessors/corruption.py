"""Makes inputs and targets of token ids and their noise mask, both `[chunks, length]`.

The examples corrupt `10 11 12 13 14` under the mask `0 1 1 0 1`, with the sentinels 99, 98 and 97.
"""

import dataclasses

import seqio
import tensorflow as tf

from t5keras.errors import InputError
from t5keras.preprocessors.noise_masks import span_starts

Pair = tuple[tf.RaggedTensor, tf.RaggedTensor]

_FIRST_ORDINARY_ID = 3  # After padding, EOS and <unk>.
_RANDOM_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Sentinels:
    """`count` ids, from `first` downward. Spans that outnumber them use them again, in the same order."""

    first: int
    count: int

    @classmethod
    def of(cls, vocabulary: seqio.Vocabulary) -> "Sentinels":
        if not vocabulary.extra_ids:
            raise InputError(
                "This objective needs sentinels, and the vocabulary has none. Load it with extra_ids=100."
            )
        tokenizer = getattr(vocabulary, "tokenizer", None)  # Ours may have added tokens after them.
        added = len(getattr(tokenizer, "added_tokens", ()))
        return cls(vocabulary.vocab_size - added - 1, vocabulary.extra_ids)

    def ids(self, index: tf.Tensor) -> tf.Tensor:
        return self.first - index % self.count

    def hide(self, tokens: tf.Tensor, unk_id: int) -> tf.Tensor:
        """A text may itself spell `<extra_id_0>`, which must not pass for a dropped span."""
        return tf.where((tokens <= self.first) & (tokens > self.first - self.count), unk_id, tokens)


def replace_spans(tokens: tf.Tensor, mask: tf.Tensor, sentinels: Sentinels, closing: bool = False) -> Pair:
    """Gives `10 99 13 98` and `99 11 12 98 14`. With `closing`, the targets end in 97."""
    starts = span_starts(mask)
    spans_so_far = tf.cumsum(tf.cast(starts, tf.int32), axis=1)
    marks = sentinels.ids(spans_so_far - 1)
    inputs = _kept(tf.where(mask, marks, tokens), starts | ~mask)
    # Every position offers its sentinel and then its token.
    shape = [tf.shape(tokens)[0], 2 * tf.shape(tokens)[1]]
    offered = tf.reshape(tf.stack([marks, tokens], axis=2), shape)
    taken = tf.reshape(tf.stack([starts, mask], axis=2), shape)
    if closing:
        offered = tf.concat([offered, sentinels.ids(spans_so_far[:, -1:])], axis=1)
        taken = tf.pad(taken, [[0, 0], [0, 1]], constant_values=True)
    return inputs, _kept(offered, taken)


def separate(tokens: tf.Tensor, mask: tf.Tensor) -> Pair:
    """Gives `10 13` and `11 12 14`."""
    return _kept(tokens, ~mask), _kept(tokens, mask)


def mask_tokens(tokens: tf.Tensor, mask: tf.Tensor, sentinels: Sentinels) -> Pair:
    """Gives `10 99 99 13 99` and the original."""
    return _rows(tf.where(mask, sentinels.first, tokens)), _rows(tokens)


def mask_or_swap_tokens(tokens: tf.Tensor, mask: tf.Tensor, sentinels: Sentinels, seed: tf.Tensor) -> Pair:
    """Like `mask_tokens`, but one marked token in ten becomes a random ordinary one: `10 99 57 13 99`."""
    choice_seed, token_seed = tf.unstack(tf.random.split(seed))
    shape, end = tf.shape(tokens), sentinels.first - sentinels.count + 1
    others = tf.random.stateless_uniform(shape, token_seed, _FIRST_ORDINARY_ID, end, tf.int32)
    swapped = tf.random.stateless_uniform(shape, choice_seed) < _RANDOM_SHARE
    return _rows(tf.where(mask, tf.where(swapped, others, sentinels.first), tokens)), _rows(tokens)


def shuffle_tokens(tokens: tf.Tensor, seed: tf.Tensor) -> Pair:
    """Gives the tokens in a random order, and the original."""
    order = tf.argsort(tf.random.stateless_uniform(tf.shape(tokens), seed))
    return _rows(tf.gather(tokens, order, batch_dims=1)), _rows(tokens)


def _kept(tokens: tf.Tensor, keep: tf.Tensor) -> tf.RaggedTensor:
    lengths = tf.reduce_sum(tf.cast(keep, tf.int32), axis=1)
    values = tf.boolean_mask(tf.reshape(tokens, [-1]), tf.reshape(keep, [-1]))
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)


def _rows(tokens: tf.Tensor) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_tensor(tokens)
