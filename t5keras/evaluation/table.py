"""Lays results out for people to read."""

from collections.abc import Mapping

from t5keras.evaluation.results import Result, averages

_HEADER = ("task", "split", "examples", "metric", "value")
_ALIGNMENT = "<<><>"


def format_table(results: Mapping[str, Result]) -> str:
    """Returns one line for each metric of each task, and then one for each benchmark's average."""
    rows: list[tuple[str, ...]] = []
    for name, result in results.items():
        lead = (name, result.split or "", f"{len(result.examples):,}")
        values = [(metric, f"{value:.2f}") for metric, value in result.metrics.items()]
        for cells in values or [("no score", "")]:
            rows.append((*lead, *cells))
            lead = ("", "", "")
    rows += [(name, "", "", "average", f"{value:.2f}") for name, value in averages(results).items()]
    columns = [
        [f"{cell:{alignment}{max(map(len, column))}}" for cell in column]
        for alignment, column in zip(_ALIGNMENT, zip(_HEADER, *rows, strict=True), strict=True)
        if any(column[1:])
    ]
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))
