"""Winograd schemas as text: a pronoun is starred, and the target is the noun that it refers to."""

from collections.abc import Mapping
from typing import Any

import seqio
import tensorflow as tf

from t5keras.preprocessors.classes import indices


def wsc_simple(
    dataset: tf.data.Dataset, label: str = "wsc:", correct_referent_only: bool = False
) -> tf.data.Dataset:
    """Gives `wsc: Ann called Jo as *she* was late.`, with the candidate as the target, right or wrong.

    Args:
        dataset: SuperGLUE's WSC. The features `label` and `idx` are kept.
        label: The prefix.
        correct_referent_only: Keeps only the right candidates, which are the ones to train on.
    """

    def render(example: Mapping[str, Any]) -> dict[str, Any]:
        text = _star(example["text"], example["span2_text"], example["span2_index"])
        kept = {"label": example.get("label", 0), **indices(example)}
        return {"inputs": f"{label} " + text, "targets": example["span1_text"], **kept}

    if correct_referent_only:
        dataset = dataset.filter(lambda example: tf.equal(example["label"], 1))
    return dataset.map(render, num_parallel_calls=tf.data.AUTOTUNE)


@seqio.map_over_dataset
def definite_pronoun_resolution_simple(example: Mapping[str, Any], label: str = "wsc:") -> dict[str, Any]:
    """Casts DPR in the form of `wsc_simple`. The pronoun's first occurrence is the one to resolve."""
    pattern = " (" + example["pronoun"] + ")([ .,])"
    text = tf.strings.regex_replace(example["sentence"], pattern, r" *\1*\2", replace_global=False)
    return {"inputs": f"{label} " + text, "targets": example["candidates"][example["label"]]}


def _star(text: tf.Tensor, pronoun: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Stars the occurrence nearest to word `index`. WSC has an index that is off by one, and a `him,"`."""
    words = tf.strings.split([text], " ").values
    bare = tf.where(words == pronoun, words, tf.strings.regex_replace(words, "[[:punct:]]+$", ""))
    distances = tf.abs(tf.range(tf.size(words)) - tf.cast(index, tf.int32))
    at = tf.argmin(tf.where(bare == pronoun, distances, distances + tf.size(words)), output_type=tf.int32)
    marks = tf.strings.substr(words[at], tf.strings.length(bare[at]), -1)
    starred = tf.strings.strip("*" + bare[at] + "* " + marks)
    text = tf.strings.reduce_join(tf.concat([words[:at], [starred], words[at + 1 :]], 0), separator=" ")
    return tf.strings.strip(text)
