"""Reads a list of words, domains or URLs: one entry a line."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator

from t5keras import storage
from t5keras.errors import InputError


def read_entries(path: storage.Path, flag: str) -> Iterator[tuple[int, str]]:
    """Yields the number and the text of each line that is not blank. A list of nothing is an error."""
    path, empty = os.path.expanduser(path), True
    try:
        with storage.open_file(path) as file:
            assert isinstance(file, io.BufferedReader)
            raw = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            for number, line in enumerate(io.TextIOWrapper(raw, encoding="utf-8-sig"), 1):
                if "\0" in line:
                    raise UnicodeError
                if entry := line.strip():
                    empty = False
                    yield number, entry
    except UnicodeError:
        raise InputError(f"{path}, given as {flag}, is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"{path} cannot be read: {cause}. {flag} needs a file of one entry a line."
        ) from error
    if empty:
        raise InputError(f"{path}, given as {flag}, is empty. It needs one entry a line.")
