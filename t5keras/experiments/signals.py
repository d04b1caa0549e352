"""Lets a run finish its step and save when it is told to stop."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def deferred_signals(received: list[int]) -> Iterator[None]:
    """Notes SIGTERM and Ctrl-C in `received` instead of acting on them. A second Ctrl-C acts at once."""

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and received:
            raise KeyboardInterrupt
        received.append(number)
        if number == signal.SIGINT:  # The first step takes long enough to look as if the key did nothing.
            with contextlib.suppress(RuntimeError):  # The signal came in the middle of a write.
                print("\nFinishing this step to save it. Ctrl-C again stops at once.", file=sys.stderr)

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
