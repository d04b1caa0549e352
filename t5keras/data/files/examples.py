"""Reads a file as the inputs and targets of a model."""

import collections
import dataclasses
import functools
import re
import warnings
from collections.abc import Iterator

from t5keras.data.files.columns import USUAL_NAMES, ColumnError, Wanted, choose_columns, is_usual
from t5keras.data.files.header import has_header
from t5keras.errors import DataWarning, InputError
from t5keras.io import storage
from t5keras.io.records import (
    Layout,
    Record,
    Table,
    is_table,
    read_table,
    starts_as_json,
    text_of,
    without_broken_characters,
)
from t5keras.io.source import Source, open_source
from t5keras.io.text import decode, head_text, whole_lines
from t5keras.text.template import Template


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """One row of a file.

    Attributes:
        input: What to hand to the model, which applies its own template: a text, or a dict of the
            template's fields if it has several.
        target: None if the file has no targets.
        line: Where the row starts, counting from 1.
    """

    input: str | dict[str, str]
    target: str | None
    line: int

    @property
    def is_empty(self) -> bool:
        """Whether the input holds nothing but white space."""
        return not (self.input if isinstance(self.input, str) else "".join(self.input.values())).strip()


def read_examples(
    path: storage.Path,
    *,
    template: Template | None = None,
    input_column: str | None = None,
    target_column: str | None = None,
    require_targets: bool = True,
    header: bool | None = None,
    encoding: str | None = None,
) -> Iterator[Example]:
    """Yields a file's examples in order, reading as it goes, so a fault is raised when it is reached.

    Args:
        path: A CSV, TSV, JSON Lines, JSON, Parquet or .xlsx file, plain or gzipped, or `-` for standard
            input. Any other file has one input on each line, unless targets or columns are asked for.
        template: Its fields name the input's columns. It is not applied.
        input_column: The inputs' column. By default it is the one that the template's only field names,
            or else the one with a usual name.
        target_column: The targets' column. By default it is the one with a usual name.
        require_targets: Whether a file with no targets, or with no examples, is an error.
        header: Whether the first row of a CSV, a TSV or a sheet names its columns. If not, they are called
            `1`, `2` and so on. By default the file has to show which it is.
        encoding: By default UTF-8, with or without a byte-order mark.
    """
    wanted = Wanted(template.fields if template else (), input_column, target_column, require_targets)
    if len(wanted.fields) > 1 and input_column is not None:
        raise InputError(
            f"The template joins the columns {', '.join(wanted.fields)}, so --input-column has no use. "
            "Leave it out."
        )
    with open_source(path, encoding) as source:
        if not (is_table(source) or require_targets or wanted.names_columns or header):
            _warn_of_columns(source)
            lines = whole_lines(source.name, decode(source))
            yield from (Example(text, None, number) for number, text in enumerate(lines, 1))
            return
        tell = functools.partial(has_header, wanted=wanted)
        table = read_table(source, Layout({*USUAL_NAMES, *wanted.names}, tell if header is None else header))
        if not is_table(source) and len(table.columns) == 1 and not is_usual(table.columns[0]):
            _refuse_plain_text(table, wanted)
        examples = _examples(table, wanted) if table.columns else iter(())
        yield from _check_pairs(table, examples) if require_targets else examples


def _warn_of_columns(source: Source) -> None:
    """A table in a pipe, or in Excel's "Unicode Text", has no name to show that it is one."""
    cells = re.split(r"[;\t]|,(?! )", head_text(source).lstrip().partition("\n")[0].replace('"', ""))
    if starts_as_json(source) or (len(cells) > 1 and any(map(is_usual, cells))):
        warnings.warn(
            f"{source.name} starts like a table or JSON, but each whole line is read as an input. "
            "To read one column, name it with --input-column.",
            DataWarning,
            stacklevel=2,
        )


def _refuse_plain_text(table: Table, wanted: Wanted) -> None:
    if len(wanted.fields) > 1:
        raise ColumnError(
            f"{table.name}: plain text, but the template needs {', '.join(wanted.fields)}. "
            "Give a CSV or JSON Lines file with those columns."
        )
    if wanted.required:
        raise ColumnError(
            f"{table.name}: plain text, with no targets. "
            "Put a tab between each input and its target, or give a CSV with the columns input and target."
        )


def _examples(table: Table, wanted: Wanted) -> Iterator[Example]:
    if table.has_header or wanted.names_columns or len(table.columns) != 2:
        inputs, target = choose_columns(table.name, table.columns, wanted)
    else:
        inputs, target = table.columns[:1], table.columns[1]
    for record in table.read(inputs if target is None else [*inputs, target]):
        texts = [_text(table, record, column) for column in inputs]
        value = dict(zip(wanted.fields, texts, strict=True)) if len(texts) > 1 else texts[0]
        try:
            answer = None if target is None else _text(table, record, target)
        except InputError:
            if wanted.required or wanted.target_column is not None:
                raise
            answer = None  # Nobody asked for these targets, so a faulty one stops nothing.
        yield Example(value, answer, record.line)


def _text(table: Table, record: Record, column: str) -> str:
    text = text_of(table, record, column)
    if without_broken_characters(text) != text:
        raise InputError(
            f"{table.place(record)}: {column!r} holds a broken character, such as half an emoji. Remove it."
        )
    return text


def _check_pairs(table: Table, examples: Iterator[Example]) -> Iterator[Example]:
    """Passes every example on, and then tells of empty inputs and targets, which are seldom meant."""
    total = 0
    counts: collections.Counter[str] = collections.Counter()
    first: dict[str, int] = {}
    for example in examples:
        total += 1
        for role, empty in (("input", example.is_empty), ("target", not (example.target or "").strip())):
            if empty:
                counts[role] += 1
                first.setdefault(role, example.line)
        yield example
    if not total:
        raise InputError(f"{table.name}: no examples. It needs at least one input with its target.")
    for role, count in counts.items():
        if count == total:
            raise InputError(f"{table.name}: every {role} is empty. Fill them in, or pass --{role}-column.")
        warnings.warn(
            f"{table.name}: the {role} is empty in {count:,} of {total:,} examples, first on {table.unit} "
            f"{first[role]}. They are used as they are.",
            DataWarning,
            stacklevel=2,
        )
