"""Tells a task's steps on text from its steps on tokens, and runs them."""

import functools
import itertools
from collections.abc import Callable, Iterable

import seqio
import tensorflow as tf

Step = Callable[..., tf.data.Dataset]

_TOKENIZE = (seqio.preprocessors.tokenize, seqio.preprocessors.tokenize_and_append_eos)
_APPEND_EOS = (seqio.preprocessors.append_eos, seqio.preprocessors.append_eos_after_trim)


def divide(task: seqio.Task) -> tuple[list[Step], list[Step]]:
    """Returns the leading steps that need neither a vocabulary nor lengths, and the rest."""
    steps = [step for step in task.preprocessors if not isinstance(step, seqio.CacheDatasetPlaceholder)]
    on_text = list(itertools.takewhile(_works_on_text, steps))
    return on_text, steps[len(on_text) :]


def after_cache(task: seqio.Task) -> list[Step]:
    """Returns the steps that seqio runs anew in each epoch: all of them, if the task cannot be cached."""
    steps = list(task.preprocessors)
    marks = [index for index, step in enumerate(steps) if isinstance(step, seqio.CacheDatasetPlaceholder)]
    return steps[marks[0] + 1 :] if marks else steps


def only_tokenize(steps: Iterable[Step]) -> bool:
    """Whether the steps do nothing but tokenize each example and end it with EOS."""
    return all(_function(step) in (*_TOKENIZE, *_APPEND_EOS) for step in steps)


def run(steps: Iterable[Step], dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Runs steps on text. Random ones give the same each time."""
    with seqio.map_seed_manager(0):
        for step in steps:
            dataset = step(dataset)
    return dataset


def _works_on_text(step: Step) -> bool:
    given = seqio.utils.add_kwargs_to_transform(step, output_features=None, sequence_length=None)
    return given is step and not only_tokenize([step])


def _function(step: Step) -> Step:
    return step.func if isinstance(step, functools.partial) else step
