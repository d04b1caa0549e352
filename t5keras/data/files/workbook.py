"""Reads the cells of an .xlsx workbook as the text that a spreadsheet shows."""

import contextlib
import datetime
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from t5keras.data.files.columns import Wanted
from t5keras.data.files.table import SAMPLE_ROWS, Row, Table, count_names, find_header, from_rows
from t5keras.errors import DataWarning, InputError

_FIXED_DIGITS = re.compile(r"(0+)(?:\.(0+))?(%?)")


def read_workbook(name: str, file: BinaryIO, wanted: Wanted) -> Table:
    """Reads the visible sheet whose header has the most of the expected names, or else the first."""
    try:
        import openpyxl
    except ImportError as error:
        raise InputError(f"{name}: reading .xlsx needs openpyxl. Run: pip install openpyxl") from error
    with _faults(name), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about styles and extensions, which hold no cells.
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    names = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some writers state a smaller sheet than they hold.
        sample = list(itertools.islice((row for row in _rows(name, sheet) if row.filled), SAMPLE_ROWS))
        if sample and sheet.sheet_state == "visible":
            names[sheet.title] = count_names(find_header(sample, wanted), wanted)
    if not names:
        return from_rows(name, [], wanted, None)
    title = max(names, key=names.__getitem__)
    if len(names) > 1:
        warnings.warn(
            f"{name}: of the sheets {', '.join(map(repr, names))}, only {title!r} is read. "
            "To read another, save it as a file of its own.",
            DataWarning,
            stacklevel=2,
        )
    return from_rows(name, _rows(name, book[title]), wanted, None)


@contextlib.contextmanager
def _faults(name: str) -> Iterator[None]:
    try:
        yield
    # openpyxl has no error of its own for a damaged part. XML parsers raise a SyntaxError.
    except (
        zipfile.BadZipFile,
        zlib.error,
        LookupError,
        OSError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(
            f"{name}: not a readable .xlsx workbook ({error}). Unpack it if it is a zip, or save it as CSV."
        ) from error


def _rows(name: str, sheet: Any) -> Iterator[Row]:
    with _faults(name):
        for number, cells in enumerate(sheet.iter_rows(), 1):
            yield Row(number, [_shown(cell) for cell in cells])


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_\n", "\n").replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value.date() if value.time() == datetime.time() else value)
    if not isinstance(value, int | float):
        return str(value)
    if digits := _FIXED_DIGITS.fullmatch(cell.number_format or ""):  # `007` is 7 in the format `000`.
        whole, decimals, percent = len(digits[1]), len(digits[2] or ""), digits[3]
        width = whole + decimals + bool(decimals) + (value < 0)
        return f"{value * 100 if percent else value:0{width}.{decimals}f}{percent}"
    return str(value) if isinstance(value, int) else f"{value:.15g}"
