"""Callbacks that end a run."""

import math
from typing import Any

import keras
import numpy as np

from t5keras.errors import InputError


class StopAfter(keras.callbacks.Callback):
    """Ends training after a number of steps. The epoch that it cuts short is still validated."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self._steps_left = steps

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps_left -= 1
        if self._steps_left <= 0:
            self.model.stop_training = True


class FailOnDivergence(keras.callbacks.Callback):
    """Raises an error on NaN or infinity. Keras's `TerminateOnNaN` would go on to save the ruined model."""

    def __init__(self) -> None:
        super().__init__()
        self._step = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._step += 1
        if not math.isfinite(logs["loss"]):
            self._fail(f"The loss became {float(logs['loss'])}")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not math.isfinite(logs.get("val_loss", 0)):
            self._fail(f"The validation loss became {float(logs['val_loss'])}")

    def on_train_end(self, logs: Any = None) -> None:
        # No loss has seen the last update.
        if not all(np.isfinite(weight.numpy()).all() for weight in self.model.trainable_weights):
            self._fail("The weights became nan or infinite")

    def _fail(self, fault: str) -> None:
        raise InputError(
            f"{fault} at step {self._step}, so nothing was saved. "
            "Lower --learning-rate, and use --dtype float32 if it was another."
        )
