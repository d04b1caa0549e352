"""Reads the start of a user's own tasks, to find the tokens that they need."""

import sys

import seqio

from t5keras.postprocessors import UNLABELLED
from t5keras.registry import features, steps
from t5keras.registry.binding import get_task
from t5keras.registry.loading import BUILT_IN
from t5keras.registry.lookup import Provider
from t5keras.registry.mixture import leaf_tasks, tasks_with
from t5keras.registry.reading import text_examples
from t5keras.registry.sizes import is_cached
from t5keras.registry.vocabulary import follows_model

_MOST_EXAMPLES = 10_000  # Of each task.


def training_text(task: "str | Provider", split: str) -> tuple[list[str], list[str]]:
    """Returns inputs and targets. There are none if a task has fixed its vocabulary, or cached its ids."""
    provider = get_task(task)
    if not all(_follows_model(leaf, split) for leaf in leaf_tasks(provider)):
        return [], []
    of_the_paper = getattr(sys.modules.get(BUILT_IN), "_NAMES", ())
    examples = [
        example
        for leaf in tasks_with(provider, split)
        if leaf.name not in of_the_paper and steps.only_tokenize(steps.divide(leaf)[1])
        for example in text_examples(leaf, split, _MOST_EXAMPLES)
        if example["targets"] != UNLABELLED
    ]
    return [example["inputs"] for example in examples], [example["targets"] for example in examples]


def _follows_model(task: seqio.Task, split: str) -> bool:
    vocabularies = (feature.vocabulary for feature in features.read_by_model(task).values())
    return all(map(follows_model, vocabularies)) and not task.requires_caching and not is_cached(task, split)
