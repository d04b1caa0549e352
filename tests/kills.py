"""Stops a writer between two changes to the storage, and lets it change nothing more, as a kill does."""

import contextlib
import itertools
import os
import threading

import pytest

from t5keras.io import locks, storage
from tests.bucket import Bucket

_HIDDEN = {".t5keras", ".t5keras-c4"}


class Killed(BaseException):
    pass


@contextlib.contextmanager
def stopped_at(step, error=Killed):
    """Gives a list, which is empty if the block had fewer steps. Any other error comes once, like Ctrl-C."""
    steps, stops, thread = itertools.count(), [], threading.current_thread()

    def guard(owner, name, changes=lambda *_: True):
        function = getattr(owner, name)

        def call(*args, **options):
            is_step = threading.current_thread() is thread and changes(*args)
            if is_step and (next(steps) == step or (stops and error is Killed)):
                stops.append(name)
                raise error
            return function(*args, **options)

        patch.setattr(owner, name, call)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(error):
        guard(storage, "open_file", lambda path, mode="rb": mode != "rb")
        for name in ("rename", "replace", "remove", "unlink", "rmdir", "mkdir"):
            guard(os, name)
        guard(Bucket, "cp_file")
        guard(Bucket, "rm_file")
        yield stops


def expire_leases(monkeypatch):
    """The next writer need not wait for the lease of a killed one."""
    monkeypatch.setattr(locks, "EXPIRE_SECONDS", 0)
    monkeypatch.setattr(locks, "_pause", lambda: None)


def plant(folder, files):
    for name, content in files.items():
        storage.make_folder(os.path.dirname(f"{folder}/{name}"))
        with storage.open_file(f"{folder}/{name}", "wb") as file:
            file.write(content)


def visible(folder):
    """The content of each file, except for those in our hidden folders."""
    names = [name for name in storage.list_files(str(folder)) if not _HIDDEN & set(name.split("/"))]
    return {name: storage.read_bytes(f"{folder}/{name}") for name in names}
