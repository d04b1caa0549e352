"""Reads a run's training and validation examples."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

from t5keras.data.files import Example, read_examples
from t5keras.errors import InputError
from t5keras.experiments.schema import Data
from t5keras.text.template import Template


class Split(NamedTuple):
    """Examples as `fit` takes them. An input is a dict if the template has several fields.

    In validation, a target is a list if several answers are right.
    """

    inputs: list[str | dict[str, str]]
    targets: list[str | list[str]]

    @property
    def first_targets(self) -> list[str]:
        return [target if isinstance(target, str) else target[0] for target in self.targets]

    def texts(self, template: Template | None) -> list[str]:
        """Returns the inputs as the model reads them."""
        return [template.render(value) if template else str(value) for value in self.inputs]


def read_splits(
    data: Data, template: Template | None, seed: int, report: Callable[[str], None] | None = None
) -> tuple[Split, Split | None]:
    """Returns the training examples, and those for validation if there are any."""

    def read(path: str) -> list[Example]:
        examples = read_examples(
            path,
            template=Template.from_prefix(data.prefix) if data.prefix else template,
            input_column=data.input_column,
            target_column=data.target_column,
            header=data.header,
            encoding=data.encoding,
            report=report,
        )
        return list(examples)

    train = read(str(data.train))
    if data.validation is not None:
        return _training(train), _validation(read(data.validation))
    if not data.validation_fraction:
        return _training(train), None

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
        _training([example for example in train if str(example.input) not in held_out]),
        _validation([example for example in train if str(example.input) in held_out]),
    )


def _validation(examples: Sequence[Example]) -> Split:
    return Split([example.input for example in examples], [example.answers for example in examples])


def _training(examples: Sequence[Example]) -> Split:
    return Split([example.input for example in examples], [example.target or "" for example in examples])
