"""Reads files line by line, in Python to check them and with saveable `tf.data` ops to train on them."""

import array
import codecs
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from t5keras.errors import InputError
from t5keras.io.source import open_source
from t5keras.io.storage import open_file
from t5keras.sources.file_format import Order

MAX_LINE_BYTES = 256_000_000  # SQuAD's training set is one line of 30 MB.

BATCH_LINES = 128  # Parsed together: an op costs far more to call than to run on one line.
BLOCK_LINES = 256
# A shuffle buffer is written into every checkpoint of the iterator, so it is kept small.
BUFFER_LINES = 20_000
BUFFER_BYTES = 8 << 20


class LineFile:
    """A UTF-8 text file, plain or gzipped. One pass over `lines()` fills in `count` and `offsets`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.count = 0
        self.offsets = array.array("q")  # Where each block of lines starts, and then where the file ends.
        with open_file(path) as file:
            self.gzipped = file.read(2) == b"\x1f\x8b"

    def lines(self) -> Iterator[str]:
        """Yields the lines as TensorFlow reads them: it drops carriage returns wherever they stand."""
        offset = 0
        with open_source(self.path) as source:
            if b"\0" in source.head:
                raise InputError(f"{self.path}: UTF-16, or not text at all. Save it as UTF-8.")
            if b"\r" in source.head.rstrip() and b"\n" not in source.head:
                raise InputError(f"{self.path}: lines end in a carriage return. Save it with line feeds.")
            while line := source.file.readline(MAX_LINE_BYTES + 1):
                if not self.count % BLOCK_LINES:
                    self.offsets.append(offset)
                offset += len(line)
                self.count += 1
                if len(line) > MAX_LINE_BYTES:
                    raise InputError(
                        f"{self.path}, line {self.count}: longer than the limit of {MAX_LINE_BYTES:,} bytes. "
                        "Put each example on a line of its own."
                    )
                try:
                    text = line.removeprefix(codecs.BOM_UTF8).decode()
                except UnicodeDecodeError as error:
                    place = f"{self.path}, line {self.count}"
                    raise InputError(f"{place}: not UTF-8. Save the file as UTF-8.") from error
                yield text.replace("\r", "").removesuffix("\n")
        self.offsets.append(offset)


def numbered_lines(files: Sequence[LineFile], order: Order) -> tf.data.Dataset:
    """Returns batches of `(numbers, lines)`: line numbers from 0, and a tuple with each file's lines."""
    count, size = files[0].count, sum(file.offsets[-1] for file in files)
    buffer = max(1, min(BUFFER_LINES, BUFFER_BYTES * count // size))
    large = count > max(buffer, 4 * BLOCK_LINES * order.num_shards)
    if order.shuffle and large and not any(file.gzipped for file in files):
        dataset = order.mix(_shuffled_blocks(files, order), buffer)
    else:
        streams = [tf.data.TextLineDataset(file.path, "GZIP" if file.gzipped else "") for file in files]
        dataset = order.apply(tf.data.Dataset.zip(tuple(streams)).enumerate(), buffer)
    return dataset.batch(BATCH_LINES).map(lambda numbers, lines: (numbers, tuple(map(_without_mark, lines))))


def _without_mark(lines: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(lines, "^\ufeff", "")


def _shuffled_blocks(files: Sequence[LineFile], order: Order) -> tf.data.Dataset:
    """Visits blocks of lines at random. A buffer alone would leave a corpus sorted by its origin."""
    offsets = [tf.constant(np.asarray(file.offsets)) for file in files]
    count, num_blocks = files[0].count, len(files[0].offsets) - 1

    def read(block: tf.Tensor) -> tf.data.Dataset:
        ranges = [
            tf.data.FixedLengthRecordDataset(
                file.path,
                record_bytes=starts[block + 1] - starts[block],
                header_bytes=starts[block],
                footer_bytes=starts[-1] - starts[block + 1],
            )
            for file, starts in zip(files, offsets, strict=True)
        ]
        return tf.data.Dataset.zip((tf.data.Dataset.from_tensors(block), *ranges))

    def split(block: tf.Tensor, *texts: tf.Tensor) -> tuple[tf.Tensor, tuple[tf.Tensor, ...]]:
        numbers = tf.range(block * BLOCK_LINES, tf.minimum((block + 1) * BLOCK_LINES, count))
        lines = [tf.strings.split(tf.strings.regex_replace(text, "\r", ""), "\n") for text in texts]
        return numbers, tuple(column[: tf.size(numbers)] for column in lines)

    return order.apply(tf.data.Dataset.range(num_blocks), num_blocks).flat_map(read).map(split).unbatch()
