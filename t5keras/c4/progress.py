"""Tells of each file as it is cleaned. It watches the work folder, so it works on every runner."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from tqdm import tqdm

from t5keras.c4.inputs import InputFile
from t5keras.c4.job import Job, read_json


@contextlib.contextmanager
def watching(
    job: Job, pending: Sequence[InputFile], total: int, tell: Callable[[str], None], verbose: bool
) -> Iterator[None]:
    """With `verbose`, a terminal gets a bar. Otherwise `tell` gets a line for each file, as suits a log."""
    waiting, stop = {job.key(file): file for file in pending}, threading.Event()
    if done := total - len(waiting):
        tell(f"Resuming: {done:,} of {total:,} files are already cleaned.")
    hidden = None if verbose and waiting else True  # With None, tqdm hides it from all but a terminal.
    # Workers finish in bursts, so the time left is judged by the whole run.
    bar = tqdm(desc="Cleaning", total=total, initial=done, unit=" files", smoothing=0, disable=hidden)

    def look() -> None:
        for key in sorted(waiting.keys() & job.cleaned_keys()):
            summary = read_json(job.cleaned(key, "json"))
            name, pages = (
                os.path.basename(waiting.pop(key).path),
                summary["tally"]["counts"].get("read", [0])[0],
            )
            damaged = ", damaged" if summary["notes"]["faults"] else ""
            if bar.disable:
                count = f"[{total - len(waiting)}/{total}]"
                tell(f"{count} {name}: {summary['clean_pages']:,} of {pages:,} pages are clean{damaged}")
            bar.update()
            if not waiting:
                bar.close()
                tell("Deduplicating and writing the shards.")

    def watch() -> None:
        pause = 0.0
        while waiting and not stop.wait(0.25 + pause):
            start = time.monotonic()
            with contextlib.suppress(OSError):
                look()
            pause = 10 * (time.monotonic() - start)  # A large folder, or a remote one, is slow to list.

    thread = threading.Thread(target=watch, daemon=True)
    with bar:
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        look()
