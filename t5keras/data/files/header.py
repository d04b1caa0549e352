"""Tells whether the first row of a table is a header or an example."""

from t5keras.data.files.columns import Wanted, is_usual
from t5keras.io.records import Top, column_key


def has_header(top: Top, wanted: Wanted) -> bool:
    cells = top.header.cells
    if top.delimiter != "\t" or wanted.names_columns or "".join(cells[2:]).strip():
        return True
    if max(row.filled for row in top.rows[:3]) != 2 or top.width < 2:
        return True
    names = sum(is_usual(cell) or column_key(cell) in map(column_key, wanted.names) for cell in cells)
    like_names = all(len(cell.split()) <= 2 and cell.strip()[-1:].isalnum() for cell in cells[:2])
    return names > (not like_names)
