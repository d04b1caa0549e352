"""Warns of what a task's text loses in tokenizing, which TensorFlow's tokenizer does without a word."""

import warnings
from collections.abc import Iterable
from typing import Any

import seqio

from t5keras.errors import DataWarning
from t5keras.postprocessors import UNLABELLED
from t5keras.registry.vocabulary import Vocabulary


def warn_of_lost_text(task: seqio.Task, split: str, examples: Iterable[Iterable[Any]]) -> None:
    """Takes each example's inputs and targets as bytes, and passes over any other value."""
    texts, not_utf8 = [], []
    for number, values in enumerate(examples, 1):
        try:
            texts += [value.decode() for value in values if isinstance(value, bytes)]
        except UnicodeDecodeError:
            not_utf8.append(number)
    if not_utf8:
        warnings.warn(
            f"Task {task.name!r}, split {split!r}: example {not_utf8[0]:,} is not UTF-8, so the characters "
            "that are not ASCII are lost. Save the task's files as UTF-8.",
            DataWarning,
            stacklevel=2,
        )
    if isinstance(vocabulary := task.output_features["targets"].vocabulary, Vocabulary):
        vocabulary.tokenizer.encode_batch(text for text in texts if text != UNLABELLED)  # Which warns.
