"""Reads `--labels`, whose commas may part the labels or belong to one."""

import argparse
import csv
import itertools
import re
from collections.abc import Sequence

from t5keras.errors import InputError
from t5keras.text.labels import as_trained

_ONE_BY_ONE = "give each label a --labels of its own"


def add_labels_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels",
        nargs="?",
        action="append",
        metavar="A,B",
        help="choose among these, or with no value among those that the model was fine-tuned on, and give "
        f"the label and its probability; if one has a comma, {_ONE_BY_ONE}",
    )


def check_labels_option(values: Sequence[str | None] | None) -> None:
    """Refuses what is wrong for any model."""
    if values is None or values == [None]:
        return
    if None in values:
        raise InputError("--labels is given both with and without a value. Leave one out.")
    if len(values) == 1 and "," not in str(values[0]):
        raise InputError(
            f"--labels needs two or more labels between commas, not {values[0]!r}. If that is an input, put "
            "it before --labels."
        )


def chosen_labels(values: Sequence[str | None], trained: Sequence[str] | None) -> list[str]:
    """Returns the labels that the values of `--labels` name, given those that the model was trained on."""
    labels = [value.strip() for value in values if value is not None]
    if not labels:
        if trained is None:
            raise InputError("The model has no labels of its own, so name them: --labels A,B.")
        return list(trained)
    if len(labels) == 1:
        text = " ".join(labels[0].splitlines())
        labels = [piece.strip() for piece in next(csv.reader([text], skipinitialspace=True))]
        if trained is None:
            _check_commas(text, labels)
        else:
            labels = _rejoined(labels, trained)
    if trained is not None:
        labels = as_trained(labels, trained)
    if len(labels) < 2 or len(set(labels)) < len(labels) or (trained is None and not all(labels)):
        raise InputError(f"--labels needs two or more different labels, not {labels}.")
    return labels


def _rejoined(pieces: list[str], trained: Sequence[str]) -> list[str]:
    """Puts the pieces of a trained label together again."""
    whole = {tuple(part.strip() for part in label.split(",")): label for label in trained}
    labels, start = [], 0
    while start < len(pieces):
        runs = (tuple(pieces[start:stop]) for stop in range(len(pieces), start, -1))
        run = next((run for run in runs if run in whole), (pieces[start],))
        if len(run) > 1 and all((piece,) in whole for piece in run):
            raise InputError(
                f"{whole[run]!r} is one of the model's labels, and so is each part: {_ONE_BY_ONE}."
            )
        labels.append(whole.get(run, run[0]))
        start += len(run)
    return labels


def _check_commas(text: str, pieces: list[str]) -> None:
    """A comma looks like part of a label if it is spaced unlike the others, or the capitals stop after it."""
    if '"' in text or ", " not in text:
        return
    capitals_stop = any(a[:1].isupper() and b[:1].islower() for a, b in itertools.pairwise(pieces))
    if re.search(r",\S", text) or capitals_stop:
        raise InputError(
            f"--labels {text!r} is ambiguous: a comma may belong to a label. If one does, {_ONE_BY_ONE}. "
            "If none does, leave out the spaces after the commas."
        )
