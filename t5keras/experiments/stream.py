"""A run's one iterator over its batches, which can go on from any step."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator

import tensorflow as tf

from t5keras.data.features import Features
from t5keras.errors import InputError
from t5keras.io import storage


class Stream:
    """Yields batches of features, and counts them and their tokens.

    Args:
        build: Returns the batches, newly made, from the given batch on. That is 0 unless the data `seeks`.
        shard: `(index, count)`, if these are one worker's parts of the batches.
        seeks: Whether the number of batches is all that there is to a position, so that none is saved.
    """

    def __init__(
        self, build: Callable[[int], tf.data.Dataset], shard: tuple[int, int] = (0, 1), seeks: bool = False
    ) -> None:
        self.shard, self.is_shard = shard, shard[1] > 1
        self._build, self._seeks, self._saves = build, seeks, not seeks
        self._start_at(0)
        self.element_spec = self._iterator.element_spec
        self.tokens = 0

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Features:
        with _faults_of_the_data():
            batch = next(self._iterator, None)
        if batch is None:
            raise InputError(f"The data ended after {self.batches} batches. Is the training split empty?")
        self.batches += 1
        for name in batch.keys() & {"encoder_input_tokens", "decoder_target_tokens"}:
            self.tokens += int((batch[name].numpy() > 0).sum())
        return batch

    def save(self, prefix: str) -> None:
        """Saves the position, if this pipeline has one that can be saved."""
        if self._saves:
            try:
                tf.train.Checkpoint(iterator=self._iterator).write(prefix)
            except (tf.errors.UnimplementedError, tf.errors.FailedPreconditionError):
                self._saves = False
                warnings.warn(
                    "The position in this data cannot be saved, as with a Python generator for a source. "
                    "A resumed run will read the used batches again, and skip them.",
                    stacklevel=1,
                )

    def restore(self, prefix: str, batches: int) -> None:
        """Goes on after `batches` batches: from the position saved at `prefix`, or else by reading them."""
        if self._seeks:
            self._start_at(batches)
            return
        if storage.is_file(f"{prefix}.index"):
            try:
                tf.train.Checkpoint(iterator=self._iterator).read(prefix).assert_consumed()
                self.batches = batches
                return
            # The file is damaged, or is of a pipeline that another version built.
            except (tf.errors.OpError, AssertionError, LookupError, RuntimeError, ValueError):
                self._start_at(0)
        print(f"Reading the {batches:,} used batches again, to find the place in the data.", file=sys.stderr)
        while self.batches < batches:
            next(self)

    def _start_at(self, batches: int) -> None:
        """A data set's shuffles remember its earlier iterators, so each start has a data set of its own."""
        options = tf.data.Options()
        # The SentencePiece op counts as stateful, for the model that it holds. It has no state to lose.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
        options.deterministic = True
        self._iterator, self.batches = iter(self._build(batches).with_options(options)), batches


@contextlib.contextmanager
def _faults_of_the_data() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        # A fault raised in a Python step comes wrapped in TensorFlow's own text and a traceback.
        lines = [line for line in error.message.splitlines() if line.strip()]
        cause = next(
            (line.partition("InputError: ")[2] for line in lines if "InputError: " in line), lines[0]
        )
        raise InputError(f"The training data could not be read: {cause}") from error
