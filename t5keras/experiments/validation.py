"""Scores a model on the validation examples, and keeps the weights of its best epoch."""

import warnings
from typing import Any, NamedTuple

import keras

from t5keras.errors import DataWarning
from t5keras.experiments.splits import Split
from t5keras.t5 import T5


def exact_match(model: T5, split: Split) -> float:
    """Returns the percentage of outputs that equal their target, differences in white space aside."""
    with warnings.catch_warnings():
        # An untrained model runs to the length limit, and `fit` reports on the inputs already.
        warnings.simplefilter("ignore", DataWarning)
        outputs = model.generate(split.inputs, verbose=0)
    pairs = zip(outputs, split.targets, strict=True)
    return 100 * sum(output.split() == target.split() for output, target in pairs) / len(outputs)


class Epoch(NamedTuple):
    """An epoch's number, from 1, and its scores on the validation examples."""

    number: int
    exact_match: float
    loss: float

    def beats(self, other: "Epoch") -> bool:
        return (self.exact_match, -self.loss) > (other.exact_match, -other.loss)


class KeepBestEpoch(keras.callbacks.Callback):
    """Logs `val_exact_match`, and leaves the model at the epoch where it was highest.

    `val_loss` decides ties, and so also runs whose targets are too long ever to match exactly.
    """

    def __init__(self, split: Split) -> None:
        super().__init__()
        self.best: Epoch | None = None
        self._split = split
        self._weights: list[Any] = []

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["val_exact_match"] = exact_match(self.model, self._split)
        latest = Epoch(epoch + 1, logs["val_exact_match"], float(logs["val_loss"]))
        if self.best is None or latest.beats(self.best):
            self.best = latest
            self._weights.clear()  # Frees the old copy before the new one is made.
            self._weights.extend(weight.numpy() for weight in self.model.trainable_weights)

    def on_train_end(self, logs: Any = None) -> None:
        for weight, value in zip(self.model.trainable_weights, self._weights, strict=True):
            weight.assign(value)
        self._weights.clear()
