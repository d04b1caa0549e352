"""Finds the files of a corpus, and tells those for training from those for validation."""

import os
import re
from collections.abc import Sequence

from t5keras import storage
from t5keras.c4.layout import check_readable, is_shard
from t5keras.data.files.source import can_reread
from t5keras.errors import InputError, suggest

Patterns = storage.Path | Sequence[storage.Path]


def find_files(patterns: Patterns) -> tuple[list[str], list[str]]:
    """Returns the files to train on and the validation shards beside them, sorted and without repeats."""
    given = [patterns] if isinstance(patterns, str | os.PathLike) else patterns
    if not isinstance(given, Sequence) or not given or not all(map(_is_path, given)):
        raise InputError(f"A corpus is a file, a glob, a folder or a list of them, not {patterns!r:.80}.")
    found = (path for pattern in given for path in _matches(os.path.expanduser(pattern)))
    paths = sorted({p if storage.is_remote(p) else os.path.realpath(p): p for p in found}.values())
    if not any(is_shard(path, "train") for path in paths):
        return paths, []
    return [p for p in paths if not is_shard(p, "validation")], [
        p for p in paths if is_shard(p, "validation")
    ]


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and value != ""


def _matches(pattern: str) -> list[str]:
    if not can_reread(pattern):
        raise InputError(
            f"{pattern}: a corpus is read many times, so it cannot be a pipe. Save it to a file."
        )
    is_glob = re.search(r"[*?[]", pattern) and not storage.exists(pattern)
    paths = [file for path in (storage.glob(pattern) if is_glob else [pattern]) for file in _files(path)]
    if paths:
        return paths
    folder, name = os.path.split(pattern)
    if is_glob:
        raise InputError(f"No file matches {pattern}. Check the folder and the ending, such as .txt.gz.")
    if storage.is_folder(pattern):
        raise InputError(f"The folder {pattern} holds no files. Put text or JSON Lines files into it.")
    nearby = storage.list_folder(folder or ".") if storage.is_folder(folder or ".") else []
    raise InputError(f"{pattern}: no such file or folder.{suggest(name, nearby)}")


def _files(path: str) -> list[str]:
    if not storage.is_folder(path):
        return [path] if storage.exists(path) else []
    names = storage.list_folder(path)
    check_readable(path, names)
    inside = [os.path.join(path, name) for name in names if not name.startswith(".")]
    if any(is_shard(name, "train") for name in inside):  # The report beside the shards is no text.
        return [name for name in inside if is_shard(name)]
    return [file for name in inside for file in _files(name)]
