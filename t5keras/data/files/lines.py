"""Turns a file's bytes into lines of text: UTF-8, UTF-16, UTF-32 or Windows-1252."""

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

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16, whose mark begins this one.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # What `surrogateescape` makes of such bytes.
_REMEDY = "Save the file as UTF-8."


def read_lines(path: storage.Path) -> Iterator[str]:
    """Yields every line of a text file without its ending, blank lines too. `-` is standard input."""
    with open_source(path) as source:
        yield from whole_lines(source.name, decode(source))


def whole_lines(name: str, pieces: Iterable[str]) -> Iterator[str]:
    number, line = 1, ""
    for piece in pieces:
        line += piece
        if len(line) > MAX_LINE and len(line.removesuffix("\n").removesuffix("\r")) > MAX_LINE:
            raise InputError(
                f"{name}, line {number}: longer than the limit of {MAX_LINE:,} characters. "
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
    encoding = _encoding(source.head)
    # A lone CR ends lines only where that is the file's habit: a stray one must not shift later lines.
    head = head_text(source)
    newline = None if len(re.findall(r"\r(?![\r\n])", head)) > head.count("\n") else "\n"
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    text = io.TextIOWrapper(source.file, encoding, errors, newline)
    eight_bit, number, has_warned = _EightBit(source.name), 1, False
    try:
        while piece := text.readline(PIECE):
            if "\0" in piece and forgives_stray_nul and "\0" not in head:
                if not has_warned:
                    notice = f"{source.name}, line {number}: a NUL byte. All such are left out."
                    warnings.warn(notice, DataWarning, stacklevel=2)
                piece, has_warned = piece.replace("\0", ""), True
            if "\0" in piece:
                raise InputError(
                    f"{source.name}, line {number}: a NUL byte, so this is not text. "
                    "Save it as CSV, TSV, JSON Lines, Parquet, .xlsx or plain text."
                )
            if not piece.isascii():
                piece = (eight_bit.settle(piece, number) if encoding == "utf-8" else piece).lstrip("\ufeff")
            number += piece.endswith("\n")
            yield piece
    except UnicodeError as error:
        raise InputError(
            f"{source.name}, line {number} or soon after: damaged {encoding.upper()} text. {_REMEDY}"
        ) from error


def head_text(source: Source) -> str:
    """Returns the start of the text, roughly decoded: enough to tell its layout."""
    return source.head.decode(_encoding(source.head), "ignore").lstrip("\ufeff")


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # UTF-16 with no mark shows in the zero that goes with each ASCII character.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 40:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


class _EightBit:
    """Tells UTF-8 from Windows-1252 by the first line that is not ASCII, and holds the file to that."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._first_lines: dict[str, int] = {}

    def settle(self, piece: str, number: int) -> str:
        place = f"{self._name}, line {number}"
        faulty = len(_NOT_UTF8.findall(piece))
        encoding = "Windows-1252" if faulty else "UTF-8"
        if self._first_lines.setdefault(encoding, number) == number and len(self._first_lines) > 1:
            other, line = next(iter(self._first_lines.items()))
            raise InputError(f"{place}: not {other}, as line {line} is, so encodings are mixed. {_REMEDY}")
        if not faulty:
            return piece
        if len(piece) - len(piece.encode("ascii", "ignore")) > 2 * faulty:
            raise InputError(f"{place}: UTF-8 text with a damaged character. Mend or retype that line.")
        try:
            piece = piece.encode("utf-8", "surrogateescape").decode("cp1252")
        except UnicodeDecodeError as error:
            raise InputError(f"{place}: neither UTF-8, UTF-16 nor Windows-1252. {_REMEDY}") from error
        if self._first_lines[encoding] == number:
            word = next(word for word in piece.split(" ") if not word.isascii()).strip("\r\n")[:40]
            warnings.warn(
                f"{place}: not UTF-8, so the file is read as Windows-1252. "
                f"If {word!r} looks wrong, save it as UTF-8.",
                DataWarning,
                stacklevel=2,
            )
        return piece
