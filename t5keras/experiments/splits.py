"""Reads a run's training and validation examples."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from t5keras.data.files import Example, read_examples
from t5keras.errors import InputError
from t5keras.experiments.schema import Data
from t5keras.text.template import Template


class Split(NamedTuple):
    """Examples as `fit` takes them. An input is a dict if the template has several fields."""

    inputs: list[str | dict[str, str]]
    targets: list[str]

    def texts(self, template: Template | None) -> list[str]:
        """Returns the inputs as the model reads them."""
        return [template.render(value) if template else str(value) for value in self.inputs]


def read_splits(data: Data, template: Template | None, seed: int) -> tuple[Split, Split | None]:
    """Returns the training examples, and those for validation if there are any."""

    def read(path: str) -> list[Example]:
        examples = read_examples(
            path,
            template=template,
            input_column=data.input_column,
            target_column=data.target_column,
            header=data.header,
            encoding=data.encoding,
        )
        return list(examples)

    train = read(str(data.train))
    if data.validation is not None:
        return _split(train), _split(read(data.validation))
    if not data.validation_fraction:
        return _split(train), None

    # Rows with the same input stay on one side, or the score would reward remembering them.
    inputs = list(dict.fromkeys(str(example.input) for example in train))
    count = max(1, round(data.validation_fraction * len(inputs)))
    if count == len(inputs):
        raise InputError(
            f"{data.train}: holding out {data.validation_fraction:g} of {len(inputs)} distinct inputs "
            "leaves none to train on. Lower data.validation_fraction, or add examples."
        )
    held_out = set(random.Random(seed).sample(inputs, count))
    return (
        _split([example for example in train if str(example.input) not in held_out]),
        _split([example for example in train if str(example.input) in held_out]),
    )


def _split(examples: Sequence[Example]) -> Split:
    return Split([example.input for example in examples], [example.target or "" for example in examples])
