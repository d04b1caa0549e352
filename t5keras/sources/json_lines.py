"""JSON Lines files, in which a line may hold several examples."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from t5keras.errors import InputError
from t5keras.sources.example_codec import Features, decode, encode, faults_at
from t5keras.sources.file_format import Contents, Order
from t5keras.sources.line_file import LineFile, numbered_lines


@dataclasses.dataclass(frozen=True)
class JsonLines:
    """Gives the examples of each line's object.

    Attributes:
        features: A `tf.TensorSpec` of rank 0 or 1 for each feature, or a mapping of those.
        parse: Turns an object into examples, and depends on nothing else. By default the object is one.
        is_labelled: Whether an example has its answer, which every split but a test split needs.
    """

    features: Features
    parse: Callable[[Any], Iterable[Mapping[str, Any]]] = lambda record: [record]
    is_labelled: Callable[[Mapping[str, Any]], bool] = lambda example: example.get("label") != -1

    def scan(self, paths: Sequence[str], needs_labels: bool) -> Contents:
        (file,) = map(LineFile, paths)
        count = 0
        for number, line in enumerate(file.lines(), 1):
            with faults_at(f"{file.path}, line {number}"):
                for example in self._examples(line):
                    encode(example, self.features)
                    if needs_labels and not self.is_labelled(example):
                        raise InputError(
                            f"{file.path}, line {number}: no label, which only a test split may lack. "
                            "Add it, or download the file again."
                        )
                    count += 1
        return Contents(count, functools.partial(self._read, file))

    def _examples(self, line: str) -> Iterable[Mapping[str, Any]]:
        if not line.strip():
            return ()
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"not one whole JSON object ({error.msg}: column {error.colno})") from error
        if not isinstance(record, dict):
            raise ValueError("not a JSON object, and each line must be one")
        return self.parse(record)

    def _read(self, file: LineFile, order: Order) -> tf.data.Dataset:
        def serialize(lines: np.ndarray) -> np.ndarray:
            examples = (example for line in lines for example in self._examples(line.decode()))
            return np.array([encode(example, self.features) for example in examples], dtype=object)

        def parse(_: tf.Tensor, lines: tuple[tf.Tensor]) -> tf.Tensor:
            # An iterator can be saved only if its functions are declared stateless.
            return tf.reshape(tf.numpy_function(serialize, [lines[0]], tf.string, stateful=False), [-1])

        batches = numbered_lines([file], order).map(parse)
        if any(spec.shape.rank for spec in tf.nest.flatten(self.features)):
            return batches.unbatch().map(lambda one: decode(one, self.features))
        return batches.map(lambda batch: decode(batch, self.features)).unbatch()
