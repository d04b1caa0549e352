"""Joins documents into chunks of one length, and takes batches of examples apart again."""

from collections.abc import Mapping

import tensorflow as tf

from t5keras.errors import InputError

_DOCUMENTS = 32  # Joined at once: an op costs far more to call than to run on one chunk.
_BATCHES_AHEAD = 4  # Tokenizing, which is most of the work, goes on while the later steps run.

_as_written = tf.autograph.experimental.do_not_convert


def chunk_batches(dataset: tf.data.Dataset, length: int) -> tf.data.Dataset:
    """Joins the ids under `targets` and cuts them into matrices, `[chunks, length]`. No token is lost.

    `1 2 3` and `4 5 6 7` give `[[1 2 3], [4 5 6]]` at length 3. What is left at the end comes last: `[[7]]`.
    """
    spec = dataset.element_spec.get("targets") if isinstance(dataset.element_spec, Mapping) else None
    if spec is None or not spec.dtype.is_integer or spec.shape.rank not in (1, None):
        raise InputError(
            "An objective reads a vector of token ids under 'targets'. Put the text there, and tokenize it "
            "first: with add_task, the objective goes into token_preprocessors."
        )

    def cut(rest: tf.Tensor, documents: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ids = tf.concat([rest, documents[0]], axis=0)
        width = tf.where(documents[1], tf.maximum(tf.size(ids), 1), length)
        count = tf.size(ids) // width
        return ids[count * width :], tf.reshape(ids[: count * width], [count, width])

    def join(ids: tf.Tensor, sizes: tf.Tensor) -> tuple[tf.Tensor, bool]:
        return tf.RaggedTensor.from_tensor(ids, sizes).flat_values, False

    def with_size(example: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        ids = tf.reshape(tf.cast(example["targets"], tf.int32), [-1])
        return tf.compat.v1.placeholder_with_default(ids, [None]), tf.size(ids)

    nothing = tf.zeros([0], tf.int32)
    joined = dataset.map(_as_written(with_size)).padded_batch(_DOCUMENTS).map(_as_written(join))
    joined = joined.prefetch(_BATCHES_AHEAD)
    marked = joined.concatenate(tf.data.Dataset.from_tensors((nothing, True)))  # True marks the end.
    return marked.scan(nothing, _as_written(cut)).filter(_as_written(lambda chunks: tf.size(chunks) > 0))


def padded(batch: Mapping[str, tf.RaggedTensor]) -> dict[str, tuple[tf.Tensor, tf.Tensor]]:
    """Returns rows with their lengths, which tf.data takes apart much faster than ragged rows."""
    return {name: (rows.to_tensor(), rows.row_lengths()) for name, rows in batch.items()}


def one_by_one(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Turns what `padded` returns into single examples, without the padding."""
    return batches.unbatch().map(
        _as_written(lambda example: {name: ids[:size] for name, (ids, size) in example.items()})
    )
