"""Reads a list of words, domains or URLs: one entry a line."""

import os
import re
from collections.abc import Iterator

from t5keras.errors import InputError
from t5keras.io import storage
from t5keras.io.text import read_lines

_NO_LIST = re.compile(r'(?i)<(!doctype|html|\?xml)|404: not found|[\[{]\s*("|$)')


def read_entries(path: storage.Path, flag: str, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Yields the number and the text of each line that is not blank. A list of nothing is an error.

    A spreadsheet's column reads the same, with its quotes and the separators of its empty cells.
    """
    path, empty = os.path.expanduser(path), True
    try:
        for number, line in enumerate(read_lines(path, encoding), 1):
            if entry := _cell(line):
                if empty and _NO_LIST.match(entry):
                    raise InputError(
                        f"{path}, given as {flag}, starts with {entry!r:.40}, like a web page or JSON. "
                        "Give the raw text, with one entry a line."
                    )
                empty = False
                yield number, entry
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror or error}. {flag} needs a file of one entry a line."
        ) from error
    if empty:
        raise InputError(f"{path}, given as {flag}, is empty. It needs one entry a line.")


def _cell(line: str) -> str:
    cell = line.strip().rstrip(",; \t")
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"').strip() if is_quoted else cell
