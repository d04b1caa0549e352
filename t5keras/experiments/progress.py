"""Shows how far a run has come, and the time left."""

import sys
import time
from typing import Any

import keras

_TERMINAL_SECONDS, _LOG_SECONDS = 0.2, 15


class Progress(keras.callbacks.Callback):
    """Writes a line for each epoch to standard error, and the state of the run in between.

    A terminal gets one line that updates in place. A log file gets a plain line every 15 seconds.
    """

    def __init__(self, epochs: int, steps: int) -> None:
        super().__init__()
        self._epochs, self._steps = epochs, steps
        self._epoch = self._step = 0
        self._terminal = sys.stderr.isatty()
        self._started = self._shown = 0.0
        self._width = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch + 1

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._step += 1
        now = time.monotonic()
        if self._step == 1:  # It traced the graph, so its time says nothing about the others'.
            self._started = self._shown = now
        elif now - self._shown >= (_TERMINAL_SECONDS if self._terminal else _LOG_SECONDS):
            self._show(f"loss {float(logs['loss']):.3f}", stays=not self._terminal)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        scores = f"loss {logs['loss']:.3f}"
        if "val_exact_match" in logs:
            scores += f"  validation: loss {logs['val_loss']:.3f}, exact match {logs['val_exact_match']:.1f}%"
        self._show(scores, stays=True)

    def clear(self) -> None:
        """Erases the line that updates in place, so that an error starts on a clean one."""
        if self._width:
            sys.stderr.write(f"\r{' ' * self._width}\r")
            self._width = 0

    def _show(self, scores: str, stays: bool) -> None:
        self._shown = time.monotonic()
        line = f"epoch {self._epoch}/{self._epochs}  step {self._step}/{self._steps}  {scores}"
        if 1 < self._step < self._steps:
            pace = (self._shown - self._started) / (self._step - 1)
            line += f"  {_clock(pace * (self._steps - self._step))} left"
        self.clear()
        print(line, end="\n" if stays else "", file=sys.stderr, flush=True)
        self._width = 0 if stays else len(line)


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
