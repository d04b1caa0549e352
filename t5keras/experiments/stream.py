"""A run's one iterator over its batches, whose position is saved with each checkpoint."""

import contextlib
import warnings
from collections.abc import Iterator

import tensorflow as tf

from t5keras.data.features import Features
from t5keras.errors import InputError


class Stream:
    """Yields batches of features, and counts them and their tokens.

    Args:
        shard: `(index, count)`, if these are one worker's parts of the batches.
    """

    def __init__(self, batches: tf.data.Dataset, shard: tuple[int, int] = (0, 1)) -> None:
        self.shard, self.is_shard = shard, shard[1] > 1
        options = tf.data.Options()
        # The SentencePiece op counts as stateful, for the model that it holds. It has no state to lose.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
        options.deterministic = True
        self._iterator = iter(batches.with_options(options))
        self._can_save = True
        self.element_spec = batches.element_spec
        self.batches = self.tokens = 0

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

    def save(self, prefix: str) -> bool:
        """Saves the position, and returns whether this pipeline has one that can be saved."""
        if self._can_save:
            try:
                tf.train.Checkpoint(iterator=self._iterator).write(prefix)
            except (tf.errors.UnimplementedError, tf.errors.FailedPreconditionError):
                self._can_save = False
                warnings.warn(
                    "The position in this data cannot be saved, as with a Python generator for a source. "
                    "A resumed run will read the used batches again, and skip them.",
                    stacklevel=1,
                )
        return self._can_save

    def restore(self, prefix: str | None, batches: int) -> None:
        """Goes on after `batches` batches: from the position saved at `prefix`, or else by skipping them."""
        if prefix is not None:
            tf.train.Checkpoint(iterator=self._iterator).read(prefix).assert_consumed()
            self.batches = batches
            return
        warnings.warn(
            f"The position in this data was not saved, so {batches:,} batches are skipped.", stacklevel=1
        )
        while self.batches < batches:
            next(self)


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
