"""Registers, finds and reads seqio tasks and mixtures, ours and other teams' alike."""

from t5keras.registry.binding import get_task
from t5keras.registry.loading import load_tasks
from t5keras.registry.lookup import task_names
from t5keras.registry.mixture import leaf_tasks, make_mixture, member_names, mixing_rates
from t5keras.registry.rates import Rate, equal, proportional, temperature
from t5keras.registry.reading import default_split, examples, text_examples
from t5keras.registry.registration import add_mixture, add_task, prefix_of
from t5keras.registry.sizes import num_examples
from t5keras.registry.training import training_examples
from t5keras.registry.truncation import truncated
from t5keras.registry.vocabulary import DEFAULT_OUTPUT_FEATURES, Vocabulary

__all__ = [
    "DEFAULT_OUTPUT_FEATURES",
    "Rate",
    "Vocabulary",
    "add_mixture",
    "add_task",
    "default_split",
    "equal",
    "examples",
    "get_task",
    "leaf_tasks",
    "load_tasks",
    "make_mixture",
    "member_names",
    "mixing_rates",
    "num_examples",
    "prefix_of",
    "proportional",
    "task_names",
    "temperature",
    "text_examples",
    "training_examples",
    "truncated",
]
