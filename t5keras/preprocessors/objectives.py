"""The paper's pre-training objectives, as seqio preprocessors.

Each reads token ids under `targets`, joins the documents, and cuts them into the longest chunks that fit the
sequence lengths. The examples that it gives leave room for EOS. Noise follows from the task's seed.

```python
add_task("our_corpus", source=source, preprocessors=[partial(rekey, key_map={"targets": "text"})],
         token_preprocessors=[partial(span_corruption, noise_density=0.25)])
```
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import seqio
import tensorflow as tf

from t5keras.data.objectives import Objective
from t5keras.preprocessors import chunks, corruption, noise_masks
from t5keras.preprocessors.corruption import Pair, Sentinels

Lengths = Mapping[str, int] | None
Features = Mapping[str, seqio.Feature]
_Corrupt = Callable[[tf.Tensor, tf.Tensor], Pair]

_PAPER_LENGTHS = {"inputs": 512, "targets": 512}  # For a reader that gives none.


def span_corruption(
    dataset: tf.data.Dataset,
    sequence_length: Lengths,
    output_features: Features,
    noise_density: float = 0.15,
    mean_span_length: float = 3.0,
    closing_sentinel: bool = False,
) -> tf.data.Dataset:
    """`Thank you <X> to <Y>` → `<X> for inviting me <Y> your party`: the released models' objective."""
    objective = Objective("span_corruption", noise_density, mean_span_length, closing_sentinel)
    length = _raw_length(objective, sequence_length)
    counts = [objective.span_counts(size) for size in range(length + 1)]  # The last chunk may be shorter.
    sentinels, hide = _sentinels(output_features)

    def corrupt(tokens: tf.Tensor, seed: tf.Tensor) -> Pair:
        noise, spans = tf.unstack(tf.constant(counts)[tf.shape(tokens)[1]])
        mask = noise_masks.random_spans(tf.shape(tokens), noise, spans, seed)
        return corruption.replace_spans(hide(tokens), mask, sentinels, closing_sentinel)

    return _examples(dataset, length, corrupt)


def iid_denoising(
    dataset: tf.data.Dataset,
    sequence_length: Lengths,
    output_features: Features,
    noise_density: float = 0.15,
    closing_sentinel: bool = False,
) -> tf.data.Dataset:
    """`Thank you <X> me to your party <Y> week` → `<X> for inviting <Y> last`: the paper's baseline."""
    objective = Objective("iid_denoising", noise_density, closing_sentinel=closing_sentinel)
    length = _raw_length(objective, sequence_length)
    room = objective.lengths(length)[1] - closing_sentinel - 1
    sentinels, hide = _sentinels(output_features)

    def corrupt(tokens: tf.Tensor, seed: tf.Tensor) -> Pair:
        mask = noise_masks.independent(tf.shape(tokens), noise_density, seed)
        mask = noise_masks.limited(mask, room, with_sentinels=True)
        return corruption.replace_spans(hide(tokens), mask, sentinels, closing_sentinel)

    return _examples(dataset, length, corrupt)


def drop_tokens(
    dataset: tf.data.Dataset, sequence_length: Lengths, noise_density: float = 0.15
) -> tf.data.Dataset:
    """`Thank you me to your party week` → `for inviting last`."""
    objective = Objective("drop_tokens", noise_density)
    length = _raw_length(objective, sequence_length)
    room = objective.lengths(length)[1] - 1

    def corrupt(tokens: tf.Tensor, seed: tf.Tensor) -> Pair:
        mask = noise_masks.independent(tf.shape(tokens), noise_density, seed)
        return corruption.separate(tokens, noise_masks.limited(mask, room, with_sentinels=False))

    return _examples(dataset, length, corrupt)


def mass(
    dataset: tf.data.Dataset, sequence_length: Lengths, output_features: Features, noise_density: float = 0.15
) -> tf.data.Dataset:
    """`Thank you <M> <M> me to your party <M> week` → the original. `<M>` is the first sentinel."""
    sentinels, hide = _sentinels(output_features)

    def corrupt(tokens: tf.Tensor, seed: tf.Tensor) -> Pair:
        mask = noise_masks.independent(tf.shape(tokens), noise_density, seed)
        return corruption.mask_tokens(hide(tokens), mask, sentinels)

    return _examples(dataset, _raw_length(Objective("mass", noise_density), sequence_length), corrupt)


def bert(
    dataset: tf.data.Dataset, sequence_length: Lengths, output_features: Features, noise_density: float = 0.15
) -> tf.data.Dataset:
    """`Thank you <M> <M> me to your party apple week` → the original. A tenth of the noise is random."""
    sentinels, hide = _sentinels(output_features)

    def corrupt(tokens: tf.Tensor, seed: tf.Tensor) -> Pair:
        mask_seed, swap_seed = tf.unstack(tf.random.split(seed))
        mask = noise_masks.independent(tf.shape(tokens), noise_density, mask_seed)
        return corruption.mask_or_swap_tokens(hide(tokens), mask, sentinels, swap_seed)

    return _examples(dataset, _raw_length(Objective("bert", noise_density), sequence_length), corrupt)


def deshuffle(dataset: tf.data.Dataset, sequence_length: Lengths) -> tf.data.Dataset:
    """`party me for your to last you inviting week Thank` → the original."""
    return _examples(dataset, _raw_length(Objective("deshuffle"), sequence_length), corruption.shuffle_tokens)


def prefix_lm(dataset: tf.data.Dataset, sequence_length: Lengths) -> tf.data.Dataset:
    """`Thank you for inviting` → `me to your party last week`, split at a random point."""

    def corrupt(tokens: tf.Tensor, seed: tf.Tensor) -> Pair:
        return corruption.separate(tokens, noise_masks.random_suffix(tf.shape(tokens), seed))

    return _examples(dataset, _raw_length(Objective("prefix_lm"), sequence_length), corrupt)


def lm(dataset: tf.data.Dataset, sequence_length: Lengths) -> tf.data.Dataset:
    """Gives the text as targets, and no inputs. It is for a single stack."""
    batches = chunks.chunk_batches(dataset, _raw_length(Objective("lm"), sequence_length))
    return batches.unbatch().map(tf.autograph.experimental.do_not_convert(lambda ids: {"targets": ids}))


def _raw_length(objective: Objective, sequence_length: Lengths) -> int:
    lengths = sequence_length or _PAPER_LENGTHS
    return objective.raw_length(lengths.get("inputs") or math.inf, lengths.get("targets") or math.inf)


def _sentinels(output_features: Features) -> tuple[Sentinels, Callable[[tf.Tensor], tf.Tensor]]:
    """Returns the sentinels, and what hides those that the text itself holds."""
    vocabulary = output_features["targets"].vocabulary
    sentinels = Sentinels.of(vocabulary)
    return sentinels, lambda tokens: sentinels.hide(tokens, vocabulary.unk_id or 0)


def _examples(dataset: tf.data.Dataset, length: int, corrupt: _Corrupt) -> tf.data.Dataset:
    @seqio.map_over_dataset(num_seeds=1, num_parallel_calls=None)
    @tf.autograph.experimental.do_not_convert
    def corrupt_batch(tokens: tf.Tensor, seed: tf.Tensor) -> dict[str, Any]:
        inputs, targets = corrupt(tokens, seed)
        return chunks.padded({"inputs": inputs, "targets": targets})

    return chunks.one_by_one(corrupt_batch(chunks.chunk_batches(dataset, length)))
