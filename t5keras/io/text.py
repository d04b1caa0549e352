"""Turns a file's bytes into lines of text: UTF-8, or the encoding that the user names."""

import codecs
import io
import re
import warnings
from collections.abc import Iterable, Iterator

from t5keras.errors import DataWarning, InputError
from t5keras.io import storage
from t5keras.io.source import Source, open_source

MAX_LINE = 16_000_000  # Characters in a line, a field or a JSON record.
PIECE = 1 << 20  # The most characters that are decoded at once.

# A decoder reads ahead, so its own error would not tell the line. It leaves this mark, which is no character.
_UNDECODABLE = "\udfff"
codecs.register_error("t5keras.mark", lambda error: (_UNDECODABLE, error.end))


def read_lines(
    path: storage.Path, encoding: str | None = None, *, flag: str | None = "--encoding", limit: int = MAX_LINE
) -> Iterator[str]:
    """Yields every line of a text file without its ending, blank lines too.

    Args:
        path: A file or a URL, plain or gzipped, or `-` for standard input.
        encoding: By default UTF-8, with or without a byte-order mark.
        flag: How the user names an encoding, for messages. None if the file has to be UTF-8.
        limit: The most characters in a line.
    """
    with open_source(path, encoding, flag) as source:
        yield from whole_lines(source.name, decode(source), limit)


def whole_lines(name: str, pieces: Iterable[str], limit: int = MAX_LINE) -> Iterator[str]:
    number, line = 1, ""
    for piece in pieces:
        line += piece
        if len(line) > limit and len(line.removesuffix("\n").removesuffix("\r")) > limit:
            raise InputError(
                f"{name}, line {number}: longer than the limit of {limit:,} characters. "
                "Put each text on a line of its own."
            )
        if line.endswith("\n"):
            yield line.rstrip("\r\n")
            number, line = number + 1, ""
    if line:
        yield line.rstrip("\r")


def decode(source: Source, forgives_stray_nul: bool = False) -> Iterator[str]:
    """Yields the text a line at a time, with the line's ending. A very long line comes in several pieces."""
    if not source.head:
        return
    # A lone CR ends lines only where that is the file's habit: a stray one must not shift later lines.
    head = head_text(source)
    newline = None if len(re.findall(r"\r(?![\r\n])", head)) > head.count("\n") else "\n"
    text = io.TextIOWrapper(source.file, source.encoding or "utf-8-sig", "t5keras.mark", newline)
    number, has_warned = 1, False
    try:
        while piece := text.readline(PIECE):
            if _UNDECODABLE in piece:
                raise _undecodable(source, number)
            if "\0" in piece:
                if not forgives_stray_nul or "\0" in head:
                    raise _undecodable(source, number, "a NUL byte, so this is ")
                if not has_warned:
                    notice = f"{source.name}, line {number}: a NUL byte. All such are left out."
                    warnings.warn(notice, DataWarning, stacklevel=2)
                piece, has_warned = piece.replace("\0", ""), True
            number += piece.endswith("\n")
            yield piece.lstrip("\ufeff")  # Files that were joined have a mark each.
    except UnicodeError as error:  # `utf-16` raises this for a file with no byte-order mark.
        raise _undecodable(source, number) from error


def head_text(source: Source) -> str:
    """Returns the start of the text, roughly decoded: enough to tell its layout."""
    return source.head.decode(source.encoding or "utf-8-sig", "ignore").lstrip("\ufeff")


def _undecodable(source: Source, line: int, sign: str = "") -> InputError:
    remedy = "Save the file as UTF-8"
    if source.flag:
        remedy += (
            f", or name its encoding with {source.flag}, such as cp1252, cp1251, gbk, utf-16 or utf-16-le"
        )
    return InputError(f"{source.name}, line {line}: {sign}not {source.encoding or 'UTF-8'} text. {remedy}.")
