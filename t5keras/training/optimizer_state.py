"""Carries an optimizer's state over to weights that have gained rows."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np


def carry_over(old: Iterable[Any], new: Iterable[Any]) -> None:
    """Gives each new variable the value of the old one of its name. Further rows get the mean of the rest."""
    values = dict(_by_name(old))
    for name, variable in _by_name(new):
        if name in values and len(values[name].shape) == len(variable.shape):
            value = np.asarray(values[name].numpy())
            gains = [(0, size - had) for size, had in zip(variable.shape, value.shape, strict=True)]
            if all(gain >= 0 for _, gain in gains):
                variable.assign(np.pad(value, gains, "mean") if gains else value)


def _by_name(variables: Iterable[Any]) -> Iterator[tuple[tuple[str, int], Any]]:
    """The models of an ensemble repeat each other's names."""
    seen = collections.Counter[str]()
    for variable in variables:
        seen[variable.name] += 1
        yield (variable.name, seen[variable.name]), variable
