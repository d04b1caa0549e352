"""Reads a run's training and validation examples."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from t5keras.data.files import Example, read_examples
from t5keras.errors import InputError
from t5keras.experiments.recipe import Recipe
from t5keras.text.template import Template


class Split(NamedTuple):
    """Examples as `fit` takes them. An input is a dict if the template has several fields."""

    inputs: list[str | dict[str, str]]
    targets: list[str]

    def texts(self, template: Template | None) -> list[str]:
        """Returns the inputs as the model reads them."""
        return [template.render(value) if template else str(value) for value in self.inputs]


def read_splits(recipe: Recipe, template: Template | None) -> tuple[Split, Split | None]:
    """Returns the training examples, and those for validation if the recipe has any."""

    def read(path: str) -> list[Example]:
        columns = {"input_column": recipe.input_column, "target_column": recipe.target_column}
        return list(read_examples(path, template=template, require_targets=True, **columns))

    train = read(recipe.train)
    if recipe.validation is not None:
        return _split(train), _split(read(recipe.validation))
    if recipe.validation_fraction is None:
        return _split(train), None

    # Rows with the same input stay on one side, or the score would reward remembering them.
    inputs = list(dict.fromkeys(str(example.input) for example in train))
    count = max(1, round(recipe.validation_fraction * len(inputs)))
    if count == len(inputs):
        raise InputError(
            f"{recipe.train}: holding out {recipe.validation_fraction:g} of {len(inputs)} distinct inputs "
            "leaves none to train on. Lower --validation-fraction, or add examples."
        )
    held_out = set(random.Random(recipe.seed).sample(inputs, count))
    return (
        _split([example for example in train if str(example.input) not in held_out]),
        _split([example for example in train if str(example.input) in held_out]),
    )


def _split(examples: Sequence[Example]) -> Split:
    return Split([example.input for example in examples], [example.target or "" for example in examples])
