"""Reads the cells of an .xlsx workbook as the text that was typed."""

import contextlib
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from t5keras.errors import DataWarning, InputError
from t5keras.io.records.table import SAMPLE_ROWS, Layout, Row, Table, count_names, find_header, from_rows

MAX_SHEET_ROWS = 1_048_576  # Excel's own limit.
MAX_WORKBOOK_BYTES = 4_000_000_000  # Unpacked. Its texts are held in memory.

_FIXED_DIGITS = re.compile(r"(0+)(?:\.(0+))?(%?)")
_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-F])_")


def read_workbook(name: str, file: BinaryIO, layout: Layout) -> Table:
    """Reads the visible sheet whose header has the most of the expected names."""
    book, names = _open(name, file, formulas=False), {}
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            rows = (Row(number, list(map(_shown, cells))) for number, cells in _cells(name, sheet))
            if sample := list(itertools.islice((row for row in rows if row.filled), SAMPLE_ROWS)):
                names[sheet.title] = count_names(find_header(sample, layout), layout)
    if not names:
        return from_rows(name, [], layout, None)
    title = max(names, key=names.__getitem__)
    if len(alike := [other for other in names if names[other] == names[title]]) > 1:
        raise InputError(
            f"{name}: any of the sheets {', '.join(map(repr, alike))} could be the one to read. "
            "Save it as a file of its own, or hide the others."
        )
    if len(names) > 1:
        warnings.warn(
            f"{name}: of the sheets {', '.join(map(repr, names))}, only {title!r} is read. "
            "To read another, save it as a file of its own.",
            DataWarning,
            stacklevel=2,
        )
    return from_rows(name, _rows(name, file, book[title]), layout, None)


def _open(name: str, file: BinaryIO, formulas: bool) -> Any:
    try:
        import openpyxl
    except ImportError as error:
        raise InputError(f"{name}: reading .xlsx needs openpyxl. Run: pip install openpyxl") from error
    # It warns of styles and extensions, which hold no cells. Any change of the filters makes Python repeat
    # old warnings, as it would in every pass over a corpus, so this filter is set once and stays.
    if not any(getattr(module, "pattern", None) == "openpyxl" for *_, module, _ in warnings.filters):
        warnings.filterwarnings("ignore", "(?!Cell )", module="openpyxl")
    with _faults(name):
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{name}: unpacks to more than the limit of {MAX_WORKBOOK_BYTES:,} bytes. Save it as CSV."
            )
        return openpyxl.load_workbook(file, read_only=True, data_only=not formulas, keep_links=False)


@contextlib.contextmanager
def _faults(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:  # openpyxl has no error of its own: a damaged part raises almost any.
        raise InputError(
            f"{name}: not a readable .xlsx workbook ({error}). Unpack it if it is a zip, or save it as CSV."
        ) from error


def _cells(name: str, sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # Some writers state a smaller sheet than they hold.
    with _faults(name):
        for number, cells in enumerate(sheet.iter_rows(), 1):
            if number > MAX_SHEET_ROWS:
                raise InputError(f"{name}: a sheet of more than {MAX_SHEET_ROWS:,} rows. Save it as CSV.")
            yield number, cells


def _rows(name: str, file: BinaryIO, sheet: Any) -> Iterator[Row]:
    """A program that writes a text starting with `=` makes a formula with no result, which looks blank."""
    from openpyxl.cell.read_only import EMPTY_CELL

    typed_rows, warned = None, False
    for number, cells in _cells(name, sheet):
        texts = list(map(_shown, cells))
        blanks = [
            at for at, c in enumerate(cells) if c is not EMPTY_CELL and (c.value, c.data_type) == (None, "n")
        ]
        if blanks:
            typed_rows = typed_rows or _cells(name, _open(name, file, formulas=True)[sheet.title])
            typed = next(row for at, row in typed_rows if at == number)
            for at in (at for at in blanks if typed[at].data_type == "f"):
                texts[at] = str(getattr(typed[at].value, "text", typed[at].value))
                if not warned:
                    warned = True
                    warnings.warn(
                        f"{name}, row {number}: {texts[at]!r:.60} is a formula with no stored result. Such "
                        "cells are read as typed. For their results, save the file from a spreadsheet.",
                        DataWarning,
                        stacklevel=2,
                    )
        yield Row(number, texts)


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPED_CONTROL.sub(lambda code: chr(int(code[1], 16)), value).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value.date() if value.time() == datetime.time() else value)
    if not isinstance(value, int | float):
        return str(value)
    return _number(value, cell.number_format or "")


def _number(value: float, number_format: str) -> str:
    """`007` is 7 in the format `000`. A format may add zeros, but the digits that it hides are kept."""
    digits = _FIXED_DIGITS.fullmatch(number_format)
    whole, decimals, percent = (len(digits[1]), len(digits[2] or ""), digits[3]) if digits else (0, 0, "")
    value = value * 100 if percent else value
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"  # A sheet keeps 15 digits.
    if not digits or "e" in plain:
        return plain + percent
    before, _, after = plain.partition(".")
    after = after.ljust(decimals, "0")
    return before.zfill(whole + (value < 0)) + ("." + after if after else "") + percent
