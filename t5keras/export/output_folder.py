"""The folder of an export, which holds the earlier export or the whole new one."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from t5keras.errors import InputError
from t5keras.io import storage
from t5keras.manifest import EXPORT_FILE, EXPORT_FORMAT_VERSION

_PARTIAL, _EARLIER = ".export.partial", ".export.earlier"
_ORDER = {EXPORT_FILE: -1, "saved_model.pb": 1}  # A server loads a SavedModel once it sees the graph.


def checked(path: storage.Path | None) -> str:
    """Returns `path` as a string, if it is new, an empty folder or an earlier export."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or os.fspath(path).startswith("hf://"):
        raise InputError(f"An export needs the path of a folder, not {path!r}.")
    folder = os.path.expanduser(path).rstrip("/") or "/"
    if storage.is_file(folder):
        raise InputError(f"{folder} is a file, and an export is a folder. Choose another name.")
    names = set(storage.list_folder(folder)) - {_PARTIAL, _EARLIER} if storage.exists(folder) else ()
    if names and not _described_files(folder):
        raise InputError(
            f"{folder} holds {min(names)} and is not an export, so it is left as it is. Choose a new or "
            "empty folder."
        )
    return folder


def describe(draft: str, description: Mapping[str, Any]) -> None:
    """Writes the file that marks an export. It lists the other files, for the export that replaces them."""
    values = {"format_version": EXPORT_FORMAT_VERSION, **description, "files": _files(draft)}
    storage.write_bytes(os.path.join(draft, EXPORT_FILE), (json.dumps(values, indent=2) + "\n").encode())


@contextlib.contextmanager
def replacing(folder: str) -> Iterator[str]:
    """Yields an empty local folder, whose files go to `folder` if the block succeeds.

    A new local folder appears all at once, as a server that watches for versions needs. One that exists
    stays, with any files of the user's own: it may be a mount point, or the working directory.
    """
    is_new, is_remote = not storage.exists(folder), storage.is_remote(folder)
    parent, name = os.path.split(folder)
    is_beside = (
        is_new and "/" in folder.rpartition("://")[2] if is_remote else is_new
    )  # A bucket has no parent.
    staging = os.path.join(parent, f".{name}{_PARTIAL}") if is_beside else os.path.join(folder, _PARTIAL)
    _discard(staging)  # A killed process left it.
    storage.make_folder(staging)
    try:
        if is_remote:
            with tempfile.TemporaryDirectory() as draft:
                yield draft
                _upload(draft, staging)
        else:
            yield staging
        if is_new and not is_remote:
            storage.rename(staging, folder)
        else:
            storage.make_folder(folder)
            _exchange(staging, folder)
    finally:
        _discard(staging)


def _upload(draft: str, staging: str) -> None:
    for name in _files(draft):
        target = os.path.join(staging, name)
        storage.make_folder(os.path.dirname(target))
        with storage.open_file(os.path.join(draft, name)) as source, storage.open_file(target, "wb") as copy:
            shutil.copyfileobj(source, copy, 1 << 24)


def _exchange(staging: str, folder: str) -> None:
    """Moves the earlier files aside and the new ones in, and undoes that if it is interrupted."""
    aside, new = os.path.join(folder, _EARLIER), _files(staging)
    replaced = {*_described_files(folder), *new}
    earlier = [name for name in _files(folder) if name in replaced]
    # The description goes last and comes first, so that a killed process leaves a folder that is still ours.
    moves = [(name, folder, aside) for name in sorted(earlier, key=lambda name: name == EXPORT_FILE)]
    moves += [(name, staging, folder) for name in sorted(new, key=lambda name: _ORDER.get(name, 0))]
    _discard(aside)
    started = []
    try:
        for move in moves:
            started.append(move)
            _move(*move)
    except BaseException:
        for name, source, target in reversed(started):
            if not storage.is_file(os.path.join(source, name)):
                _move(name, target, source)
        _tidy(folder, new)
        raise
    _tidy(folder, earlier)


def _move(name: str, source: str, target: str) -> None:
    storage.make_folder(os.path.dirname(os.path.join(target, name)))
    storage.rename(os.path.join(source, name), os.path.join(target, name))


def _tidy(folder: str, gone: list[str]) -> None:
    """Removes what was put aside, and the folders that are empty now that the files in `gone` have left."""
    _discard(os.path.join(folder, _EARLIER))
    for inner in {os.path.join(folder, name.partition("/")[0]) for name in gone if "/" in name}:
        if storage.is_folder(inner) and not _files(inner):
            _discard(inner)


def _discard(path: str) -> None:
    with contextlib.suppress(OSError):
        storage.remove(path)


def _files(folder: str) -> list[str]:
    """Returns the paths of all files below `folder`, relative to it."""
    found = []
    for name in storage.list_folder(folder):
        path = os.path.join(folder, name)
        is_folder = storage.is_folder(path) and not os.path.islink(path)
        found += [f"{name}/{inner}" for inner in _files(path)] if is_folder else [name]
    return found


def _described_files(folder: str) -> list[str]:
    """Returns the files of the export in `folder`, or none if it holds no export."""
    try:
        return [EXPORT_FILE, *json.loads(storage.read_bytes(f"{folder}/{EXPORT_FILE}"))["files"]]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []
