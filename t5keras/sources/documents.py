"""Files that can only be parsed whole, such as one JSON document."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from t5keras.sources.example_codec import Features, decode, encode, faults_at
from t5keras.sources.file_format import Contents, Order


@dataclasses.dataclass(frozen=True)
class Document:
    """Holds a file's examples in memory.

    Attributes:
        features: A `tf.TensorSpec` of rank 0 or 1 for each feature, or a mapping of those.
        parse: Yields the examples of the file at a path.
    """

    features: Features
    parse: Callable[[str], Iterable[Mapping[str, Any]]]

    def scan(self, paths: Sequence[str], needs_labels: bool) -> Contents:
        (path,) = paths
        records: list[bytes] = []
        with faults_at(path):
            for example in self.parse(path):
                with faults_at(f"{path}, example {len(records) + 1}"):
                    records.append(encode(example, self.features))
        count, table = len(records), tf.constant(records, tf.string)

        def read(order: Order) -> tf.data.Dataset:
            # Shuffling positions, not examples, keeps a saved iterator small.
            positions = order.apply(tf.data.Dataset.range(count), count)
            return positions.map(lambda position: decode(tf.gather(table, position), self.features))

        return Contents(count, read)
