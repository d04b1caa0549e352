"""Chooses the columns that hold the inputs and the targets."""

import dataclasses
from collections.abc import Sequence

from t5keras.errors import InputError, suggest
from t5keras.io.records import column_key, plain_name

# Plainer names come first: `text` is the input even beside `comment`. Two of one rank are ambiguous.
_INPUT_RANKS = (
    ("input", "inputs", "input_text", "source_text", "instruction"),
    ("text", "src", "prompt", "question", "sentence", "article", "document", "context", "passage"),
    ("source", "review", "message", "body", "content", "query", "utterance", "dialogue", "tweet", "comment"),
)
_TARGET_RANKS = (
    ("target", "targets", "target_text", "output", "outputs", "output_text", "tgt"),
    ("label", "labels", "answer", "summary", "highlights", "translation", "completion", "response"),
    ("category", "class", "intent", "sentiment"),
)
_CORPUS_RANKS = (("text",), ("content", "body", "article", "document", "passage", "sentence"))
USUAL_NAMES = frozenset(name for rank in _INPUT_RANKS + _TARGET_RANKS for name in rank)


class ColumnError(InputError):
    """The file can be read, but which columns to use is not clear."""


@dataclasses.dataclass(frozen=True)
class Wanted:
    """What the caller knows of a file's columns.

    Attributes:
        fields: A template's fields.
        input_column: As the user named it.
        target_column: As the user named it.
        required: Whether there must be targets.
    """

    fields: tuple[str, ...] = ()
    input_column: str | None = None
    target_column: str | None = None
    required: bool = False

    @property
    def names(self) -> list[str]:
        return [name for name in (*self.fields, self.input_column, self.target_column) if name is not None]

    @property
    def names_columns(self) -> bool:
        """Whether the file must have certain columns. A template's only field takes any input."""
        return len(self.fields) > 1 or (self.input_column, self.target_column) != (None, None)


def is_usual(name: str) -> bool:
    return plain_name(name) in USUAL_NAMES


def choose_columns(name: str, columns: Sequence[str], wanted: Wanted) -> tuple[list[str], str | None]:
    """Returns the input columns, one for each field if there are several, and the target column."""
    target = None
    if wanted.target_column is not None:
        target = _named(name, columns, wanted.target_column, "--target-column")
    inputs = _inputs(name, columns, wanted, target)
    if target is None:
        found = _usual([column for column in columns if column not in inputs], _TARGET_RANKS)
        if len(found) == 1:
            target = found[0]
        elif wanted.required:
            raise _unclear(name, columns, found, "target", "Name it with --target-column.")
    return inputs, target


def choose_text_column(name: str, columns: Sequence[str], named: str | None, flag: str) -> str:
    """Returns the column that holds the documents of a corpus. `flag` is how the user names one."""
    if named is not None:
        return _named(name, columns, named, flag)
    found = _usual(columns, _CORPUS_RANKS)
    if len(found) == 1:
        return found[0]
    cause = f"the text could be {_listed(found)}" if found else f"no text column among {_listed(columns)}"
    raise ColumnError(f"{name}: {cause}. Name it with {flag}, and add a header if there is none.")


def _inputs(name: str, columns: Sequence[str], wanted: Wanted, target: str | None) -> list[str]:
    if len(wanted.fields) > 1:
        return [_named(name, columns, field, "the template") for field in wanted.fields]
    if wanted.input_column is not None:
        return [_named(name, columns, wanted.input_column, "--input-column")]
    free = [column for column in columns if column != target]
    if wanted.fields and column_key(wanted.fields[0]) in map(column_key, free):
        return [_named(name, columns, wanted.fields[0], "the template")]
    ranks: Sequence[Sequence[str]] = _INPUT_RANKS
    if "target" in map(
        plain_name, columns
    ):  # Beside anything else, `source` tends to say where a row came from.
        ranks = (ranks[0], ("source",), *ranks[1:])
    found = _usual(free, ranks)
    if len(found) == 1:
        return found
    if wanted.fields and not found and not is_usual(wanted.fields[0]):
        return [_named(name, columns, wanted.fields[0], "the template")]
    remedy = "Name it with --input-column, or join several with --template."
    raise _unclear(name, columns, found, "input", remedy)


def _usual(columns: Sequence[str], ranks: Sequence[Sequence[str]]) -> list[str]:
    for rank in ranks:
        if found := [column for column in columns if plain_name(column) in rank]:
            return found
    return []


def _named(name: str, columns: Sequence[str], column: str, asker: str) -> str:
    found = [other for other in columns if other == column]
    found = found or [other for other in columns if column_key(other) == column_key(column)]
    if len(found) > 1:
        raise ColumnError(f"{name}: {len(found)} columns are called {column!r}. Rename all but one.")
    if not found:
        raise ColumnError(
            f"{name}: no column {column!r}, which {asker} names.{suggest(column, columns)} "
            f"The columns are {_listed(columns)}."
        )
    return found[0]


def _unclear(name: str, columns: Sequence[str], found: Sequence[str], role: str, remedy: str) -> ColumnError:
    if len(set(found)) < len(found):
        return ColumnError(f"{name}: several columns have one name: {_listed(found)}. Rename all but one.")
    if found:
        return ColumnError(f"{name}: the {role} could be {' or '.join(map(repr, found))}. {remedy}")
    if not any(map(is_usual, columns)):
        remedy += " If that is no header, add one above it, with the names input and target."
    return ColumnError(f"{name}: no {role} column among {_listed(columns)}. {remedy}")


def _listed(columns: Sequence[str]) -> str:
    shown = ", ".join(repr(column if len(column) <= 40 else column[:39] + "…") for column in columns[:20])
    return shown + (f" and {len(columns) - 20} more" if len(columns) > 20 else "")
