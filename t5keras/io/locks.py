"""Keeps other processes out of a folder, on a disk or in a bucket."""

import contextlib
import itertools
import os
import random
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from t5keras.io import storage

WAIT_SECONDS = 2.0  # Enough for a command that only writes a table.
RENEW_SECONDS, EXPIRE_SECONDS = 10.0, 60.0

_LOCK, _LEASE = "lock", "lease-"


class Busy(Exception):
    """Another process has the lock."""


@contextlib.contextmanager
def lock(folder: str, patience: float = 0.0) -> Iterator[Callable[[], bool]]:
    """Holds a lock that lies in `folder`. Gives a function that tells whether it is still held.

    Args:
        patience: Further seconds to wait for a holder that is alive.
    """
    deadline = time.monotonic() + WAIT_SECONDS + patience
    if storage.is_remote(folder):
        with _lease(folder, deadline) as is_held:
            yield is_held
        return
    import filelock

    held = filelock.FileLock(os.path.join(folder, _LOCK))  # It ends with the process, however that ends.
    while not held.is_locked:
        try:
            storage.make_folder(folder)
            held.acquire(timeout=max(deadline - time.monotonic(), 0))
        except filelock.Timeout:
            raise Busy from None
        except (FileNotFoundError, FileExistsError):  # The holder has just removed or renamed the folder.
            if time.monotonic() > deadline:
                raise
    try:
        yield lambda: True
    finally:
        held.release()


@contextlib.contextmanager
def _lease(folder: str, deadline: float) -> Iterator[Callable[[], bool]]:
    """A bucket has no locks. Each process writes a file of its own, and goes on only if it sees no other."""
    path = os.path.join(folder, f"{_LEASE}{uuid.uuid4().hex}")
    ended = threading.Event()
    renewer = threading.Thread(target=_renew, args=(path, ended), daemon=True)
    try:
        while True:
            _write(path, 0)
            leases = (os.path.join(folder, n) for n in storage.list_folder(folder) if n.startswith(_LEASE))
            other = next((lease for lease in leases if lease != path), None)
            if other is None:
                break
            storage.remove(path)
            _wait_for_end(other, deadline)
        renewer.start()
        yield lambda: storage.exists(path)  # A process that takes over removes it.
    finally:
        ended.set()
        if renewer.is_alive():
            renewer.join()
        with contextlib.suppress(OSError):
            storage.remove(path)


def _renew(path: str, ended: threading.Event) -> None:
    for count in itertools.count(1):
        if ended.wait(RENEW_SECONDS):
            return
        with contextlib.suppress(OSError):  # The next try may get through.
            if not storage.exists(path):  # This process stood still for so long that another took over.
                return
            _write(path, count)


def _wait_for_end(lease: str, deadline: float) -> None:
    """Returns once the lease is gone or has expired. It watches for a renewal, since clocks may differ."""
    start, has_said = time.monotonic(), False
    _pause()
    with contextlib.suppress(FileNotFoundError):
        seen = storage.read_bytes(lease)
        while (waited := time.monotonic() - start) < EXPIRE_SECONDS:
            if waited > WAIT_SECONDS and not has_said:
                has_said = True
                print(
                    f"Waiting up to {EXPIRE_SECONDS:.0f} s for the lock {lease} to expire.", file=sys.stderr
                )
            _pause()
            if (now := storage.read_bytes(lease)) != seen:
                if time.monotonic() > deadline:
                    raise Busy
                start, seen = time.monotonic(), now
        storage.remove(lease)


def _pause() -> None:
    """Of random length, so that two processes that collided do not collide again."""
    time.sleep(random.SystemRandom().uniform(0, RENEW_SECONDS / 10))


def _write(path: str, count: int) -> None:
    with storage.open_file(path, "wb") as file:
        file.write(f"{count}\n".encode())
