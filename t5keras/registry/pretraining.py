"""A pre-training task on one's own text files."""

import functools
from collections.abc import Mapping
from typing import Any

import seqio
import tensorflow as tf

from t5keras.data.objectives import OBJECTIVES, Objective
from t5keras.preprocessors import objectives
from t5keras.registry.steps import Step
from t5keras.registry.truncation import truncated
from t5keras.registry.vocabulary import DEFAULT_OUTPUT_FEATURES
from t5keras.sources.corpus import Corpus
from t5keras.sources.corpus_paths import Patterns


def text_task(
    patterns: Patterns,
    objective: str,
    *,
    validation_fraction: float | None = None,
    max_tokens: int | None = None,
    encoding: str | None = None,
    text_column: str | None = None,
    **options: Any,
) -> seqio.Task:
    """Returns a task, named after its objective, that is not registered and follows the model's vocabulary.

    ```python
    task = get_task(text_task("books/*.txt", "span_corruption", noise_density=0.25), model.tokenizer)
    training_examples(task, input_length=512, target_length=target_length("span_corruption", 512), seed=0)
    ```

    Args:
        patterns: Files, globs or folders: plain text, or JSON or tables with a column `text`.
        objective: One of `t5keras.data.objectives.OBJECTIVES`.
        validation_fraction: The share to hold out as the split `validation`: by default 1%, and 0 for none.
        max_tokens: Trains on the first tokens of the corpus only, the same in every pass.
        encoding: Of every file. By default UTF-8, with or without a byte-order mark.
        text_column: Another column, or a path such as `translation.en`. Every file must then have it.
        **options: The objective's `noise_density`, `mean_span_length` or `closing_sentinel`.
    """
    step = _objective_step(objective, **options)
    task = seqio.Task(
        objective,
        source=Corpus(patterns, validation_fraction, encoding=encoding, text_column=text_column),
        output_features=DEFAULT_OUTPUT_FEATURES,
        preprocessors=[
            _text_as_targets,
            functools.partial(seqio.preprocessors.tokenize, copy_pretokenized=False),
            step,
            seqio.preprocessors.append_eos_after_trim,
        ],
    )
    return task if max_tokens is None else truncated(task, max_tokens)


def _objective_step(objective: str, **options: Any) -> Step:
    """Returns the preprocessor of an objective's name, with its options checked and set."""
    settings = Objective.named(objective, **options)
    values = {name: getattr(settings, name) for name in OBJECTIVES[objective]}
    return functools.partial(getattr(objectives, objective), **values)


def _text_as_targets(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Keeps a document's `text` alone, as `targets`, which is what an objective reads."""

    def rename(example: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return {"targets": example["text"]}

    return dataset.map(tf.autograph.experimental.do_not_convert(rename))
