"""What a source needs from the format of its files."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Protocol

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Order:
    """Which examples to read, and in which order. The default is all of them, in file order."""

    shuffle: bool = False
    seed: int | None = None
    shard: int = 0
    num_shards: int = 1

    def apply(self, dataset: tf.data.Dataset, buffer: int) -> tf.data.Dataset:
        return self.mix(dataset.shard(self.num_shards, self.shard), buffer)

    def mix(self, dataset: tf.data.Dataset, buffer: int) -> tf.data.Dataset:
        # TensorFlow 2.22 does not save the epoch of a shuffle that has run dry while later steps still hold
        # its examples. A restored iterator would differ in the next epoch, so all epochs get one order.
        return dataset.shuffle(buffer, self.seed, reshuffle_each_iteration=False) if self.shuffle else dataset


@dataclasses.dataclass(frozen=True)
class Contents:
    """Files that were found sound: how many examples they hold, and how to read them."""

    count: int
    read: Callable[[Order], tf.data.Dataset]


class FileFormat(Protocol):
    def scan(self, paths: Sequence[str], needs_labels: bool) -> Contents:
        """Checks and counts one split's files.

        This runs in Python, because a fault met inside `tf.data` would lose its type and end a run midway.
        """
