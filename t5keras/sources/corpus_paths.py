"""Tells the files of a corpus that are for training from those for validation."""

import os
from collections.abc import Sequence

from t5keras.c4.layout import is_shard
from t5keras.data.files import can_reread
from t5keras.data.files.corpora import corpus_files
from t5keras.errors import InputError
from t5keras.io import storage

Patterns = storage.Path | Sequence[storage.Path]


def find_files(patterns: Patterns) -> tuple[list[str], list[str]]:
    """Returns the files to train on and the validation shards beside them, sorted and without repeats."""
    given = [patterns] if isinstance(patterns, str | os.PathLike) else patterns
    if not isinstance(given, Sequence) or not given or not all(map(_is_path, given)):
        raise InputError(f"A corpus is a file, a glob, a folder or a list of them, not {patterns!r:.80}.")
    for pipe in (pattern for pattern in given if not can_reread(pattern)):
        raise InputError(f"{pipe}: a corpus is read many times, so it cannot be a pipe. Save it to a file.")
    found = (path for pattern in given for path in corpus_files(pattern))
    paths = sorted({p if storage.is_remote(p) else os.path.realpath(p): p for p in found}.values())
    if not any(is_shard(path, "train") for path in paths):
        return paths, []
    validation = [path for path in paths if is_shard(path, "validation")]
    return [path for path in paths if not is_shard(path, "validation")], validation


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and value != ""
