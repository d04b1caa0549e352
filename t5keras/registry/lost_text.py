"""Finds what a task's text would lose in tokenizing, of which TensorFlow's tokenizer says nothing."""

from collections.abc import Iterable
from typing import Any

import seqio

from t5keras.errors import InputError
from t5keras.postprocessors import UNLABELLED
from t5keras.registry.vocabulary import Vocabulary


def warn_of_lost_text(task: seqio.Task, split: str, examples: Iterable[Iterable[Any]]) -> None:
    """Takes each example's inputs and targets as bytes, and passes over any other value."""
    texts = []
    for number, values in enumerate(examples, 1):
        try:
            texts += [value.decode() for value in values if isinstance(value, bytes)]
        except UnicodeDecodeError:
            raise InputError(
                f"Task {task.name!r}, split {split!r}: example {number:,} is not UTF-8. Save the task's "
                "files as UTF-8, or add a step with tf.strings.unicode_transcode."
            ) from None
    if isinstance(vocabulary := task.output_features["targets"].vocabulary, Vocabulary):
        vocabulary.tokenizer.encode_batch(text for text in texts if text != UNLABELLED)  # Which warns.
