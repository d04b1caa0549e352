"""Reads a list of words, domains or URLs: one entry a line."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator

from t5keras.errors import InputError
from t5keras.io import storage

_NO_LIST = re.compile(r'(?i)<(!doctype|html|\?xml)|404: not found|[\[{]\s*("|$)')


def read_entries(path: storage.Path, flag: str) -> Iterator[tuple[int, str]]:
    """Yields the number and the text of each line that is not blank. A list of nothing is an error.

    A spreadsheet's column reads the same, with its quotes and the separators of its empty cells.
    """
    path, empty = os.path.expanduser(path), True
    try:
        with storage.open_file(path) as file:
            assert isinstance(file, io.BufferedReader)
            raw = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            is_utf16 = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            for number, line in enumerate(io.TextIOWrapper(raw, "utf-16" if is_utf16 else "utf-8-sig"), 1):
                if "\0" in line:
                    raise UnicodeError
                if entry := _cell(line):
                    if empty and _NO_LIST.match(entry):
                        raise InputError(
                            f"{path}, given as {flag}, starts with {entry!r:.40}, like a web page or JSON. "
                            "Give the raw text, with one entry a line."
                        )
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


def _cell(line: str) -> str:
    cell = line.strip().rstrip(",; \t")
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"').strip() if is_quoted else cell
