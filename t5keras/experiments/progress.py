"""Shows how far a run is."""

import sys
import time
from collections.abc import Mapping

_TERMINAL_SECONDS, _LOG_SECONDS = 0.5, 15


class Progress:
    """Writes the step, the loss, tokens per second and the time left to standard error.

    A terminal gets one line that updates in place. A log file gets a plain line every 15 seconds.
    """

    def __init__(self, steps: int, steps_per_epoch: int | None) -> None:
        self._steps, self._per_epoch = steps, steps_per_epoch
        self._terminal = sys.stderr.isatty()
        self._first: tuple[float, int, int] | None = None  # The time, step and tokens that paces count from.
        self._shown, self._width = 0.0, 0
        self._seconds_left: float | None = None
        self.tokens_per_second: float | None = None

    def update(self, step: int, loss: float, tokens: int) -> None:
        now = time.monotonic()
        if self._first is None:  # This step traced the graph, so its time says nothing about the others'.
            self._first, self._shown = (now, step, tokens), now
            return
        seconds = max(now - self._first[0], 1e-9)
        self.tokens_per_second = (tokens - self._first[2]) / seconds
        self._seconds_left = seconds / (step - self._first[1]) * (self._steps - step)
        if now - self._shown >= (_TERMINAL_SECONDS if self._terminal else _LOG_SECONDS):
            self.show(step, {"loss": loss}, stays=not self._terminal)

    def show(self, step: int, values: Mapping[str, float], stays: bool = True) -> None:
        self._shown = time.monotonic()
        parts = [f"step {step}/{self._steps}"]
        if self._per_epoch and step:
            parts.insert(0, f"epoch {-(-step // self._per_epoch)}/{-(-self._steps // self._per_epoch)}")
        parts += [f"{name} {value:.{3 if name.endswith('loss') else 1}f}" for name, value in values.items()]
        if self.tokens_per_second is not None:
            parts.append(f"{self.tokens_per_second:,.0f} tokens/s")
        if self._seconds_left:
            parts.append(f"{_clock(self._seconds_left)} left")
        line = "  ".join(parts)
        self.clear()
        print(line, end="\n" if stays else "", file=sys.stderr, flush=True)
        self._width = 0 if stays else len(line)

    def say(self, message: str) -> None:
        self.clear()
        print(message, file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Erases the line that updates in place, so that an error starts on a clean one."""
        if self._width:
            sys.stderr.write(f"\r{' ' * self._width}\r")
            self._width = 0


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
