"""Translations as WMT has them: one file a language, line by line."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import tensorflow as tf

from t5keras.errors import InputError
from t5keras.sources.file_format import Contents, Order
from t5keras.sources.line_file import LineFile, numbered_lines


@dataclasses.dataclass(frozen=True)
class ParallelText:
    """Gives a line of each file under its language's code. As in TFDS, a pair with an empty side is left out.

    Attributes:
        languages: The code of each file's language, in the order of the files.
    """

    languages: Sequence[str]

    def scan(self, paths: Sequence[str], needs_labels: bool) -> Contents:
        files = [LineFile(path) for path in paths]
        count = sum(map(all, itertools.zip_longest(*(file.lines() for file in files))))
        for file in files[1:]:
            if file.count != files[0].count:
                raise InputError(
                    f"{files[0].path} has {files[0].count:,} lines, but {file.path} has {file.count:,}. "
                    "Line n of one must translate line n of the other. Copy or download them again."
                )
        return Contents(count, functools.partial(self._read, files))

    def _read(self, files: Sequence[LineFile], order: Order) -> tf.data.Dataset:
        def parse(_: tf.Tensor, lines: tuple[tf.Tensor, ...]) -> dict[str, tf.Tensor]:
            kept = tf.reduce_all(tf.stack(lines) != "", axis=0)
            return {
                code: tf.boolean_mask(side, kept) for code, side in zip(self.languages, lines, strict=True)
            }

        return numbered_lines(files, order).map(parse).unbatch()
