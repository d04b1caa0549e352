"""Tells of each file as it is cleaned. It watches the work folder, so it works on every runner."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from t5keras.c4.inputs import InputFile
from t5keras.c4.job import Job, read_json


@contextlib.contextmanager
def watching(
    job: Job, pending: Sequence[InputFile], total: int, tell: Callable[[str], None]
) -> Iterator[None]:
    waiting, stop = {job.key(file): file for file in pending}, threading.Event()
    if len(waiting) < total:
        tell(f"Resuming: {total - len(waiting):,} of {total:,} files are already cleaned.")

    def look() -> None:
        for key in sorted(waiting.keys() & job.cleaned_keys()):
            summary = read_json(job.cleaned(key, "json"))
            name, pages = (
                os.path.basename(waiting.pop(key).path),
                summary["tally"]["counts"].get("read", [0])[0],
            )
            damaged = ", damaged" if summary["notes"]["faults"] else ""
            done = f"[{total - len(waiting)}/{total}]"
            tell(f"{done} {name}: {summary['clean_pages']:,} of {pages:,} pages are clean{damaged}")
            if not waiting:
                tell("Deduplicating and writing the shards.")

    def watch() -> None:
        pause = 0.0
        while waiting and not stop.wait(0.25 + pause):
            start = time.monotonic()
            with contextlib.suppress(OSError):
                look()
            pause = 10 * (time.monotonic() - start)  # A large folder, or a remote one, is slow to list.

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    look()
