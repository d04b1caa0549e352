"""Reads CSV, TSV, JSON, Parquet and .xlsx files as records: one reader a format, for every command."""

from t5keras.io.records.formats import is_table, read_records, read_table, starts_as_json
from t5keras.io.records.table import Layout, Record, Row, Table, Top, column_key, plain_name
from t5keras.io.records.values import as_text, text_of, value_of, without_broken_characters

__all__ = [
    "Layout",
    "Record",
    "Row",
    "Table",
    "Top",
    "as_text",
    "column_key",
    "is_table",
    "plain_name",
    "read_records",
    "read_table",
    "starts_as_json",
    "text_of",
    "value_of",
    "without_broken_characters",
]
