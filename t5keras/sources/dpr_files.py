"""The layout of the Definite Pronoun Resolution data set."""

import itertools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from t5keras.errors import InputError
from t5keras.sources.documents import Document
from t5keras.sources.example_codec import LABEL, TEXT
from t5keras.sources.line_file import LineFile
from t5keras.sources.release_source import ReleaseSource

_FEATURES = {"sentence": TEXT, "pronoun": TEXT, "candidates": tf.TensorSpec([2], tf.string), "label": LABEL}


def dpr() -> ReleaseSource:
    """Returns the Definite Pronoun Resolution data set, which has no validation split."""
    files = {"train": "dpr/train.c.txt", "test": "dpr/test.c.txt"}
    return ReleaseSource("definite_pronoun_resolution:1.1.0", files, Document(_FEATURES, _examples))


def _examples(path: str) -> Iterator[dict[str, Any]]:
    lines = enumerate(map(str.strip, LineFile(path).lines()), 1)
    for filled, group in itertools.groupby(lines, key=lambda line: bool(line[1])):
        if not filled:
            continue
        numbers, texts = zip(*group, strict=True)
        if len(texts) != 4:
            raise InputError(
                f"{path}, line {numbers[0]}: an example of {len(texts)} line(s). Each needs four (sentence, "
                "pronoun, candidates, answer) and then a blank line."
            )
        sentence, pronoun, listed, answer = texts
        candidates = [candidate.strip() for candidate in listed.split(",")]
        if len(candidates) != 2 or answer not in candidates:
            raise InputError(
                f"{path}, line {numbers[2]}: the candidates are {listed!r}. Give two, with a comma between "
                f"them, of which one is the answer, {answer!r}."
            )
        label = candidates.index(answer)
        yield {"sentence": sentence, "pronoun": pronoun, "candidates": candidates, "label": label}
