"""Cutting text to length, and telling the user of it."""

import contextlib
import contextvars
import warnings
from collections.abc import Iterator

from t5keras.errors import DataWarning
from t5keras.text.pieces import EOS_ID

_NOTICES = {
    "inputs": "{count} had more than {limit} tokens, and lost the rest. Raise input_length to keep it.",
    "targets": "{count} had more than {limit} tokens, and lost the rest. Raise target_length to keep it.",
    "outputs": "{count} reached the limit of {limit} tokens before the end. Raise max_length to go on.",
}

_totals: contextvars.ContextVar[dict[tuple[str, int], list[int]] | None]
_totals = contextvars.ContextVar("cuts", default=None)


def cut(sequences: list[list[int]], limit: int, kind: str) -> list[list[int]]:
    """Returns `inputs` or `targets` with at most `limit` tokens each, the last one being EOS."""
    report(kind, limit, sum(len(ids) > limit for ids in sequences), len(sequences))
    return [ids if len(ids) <= limit else [*ids[: limit - 1], EOS_ID] for ids in sequences]


def report(kind: str, limit: int, count: int, total: int = 0) -> None:
    """Warns that `count` `inputs`, `targets` or `outputs` met their limit, out of `total` if known."""
    totals = _totals.get()
    if totals is not None:
        sums = totals.setdefault((kind, limit), [0, 0])
        sums[0] += count
        sums[1] += total
    elif count:
        share = f"{count:,} of {total:,} {kind}" if total >= count else f"{count:,} of the {kind}"
        warnings.warn(_NOTICES[kind].format(count=share, limit=limit), DataWarning, stacklevel=2)


@contextlib.contextmanager
def collect() -> Iterator[dict[tuple[str, int], list[int]]]:
    """Sums the notices of several calls, and gives each kind once at the end.

    It yields the sums: the count and the total for each kind and limit.
    """
    totals: dict[tuple[str, int], list[int]] = {}
    token = _totals.set(totals)
    try:
        yield totals
    finally:
        _totals.reset(token)
    for (kind, limit), (count, total) in totals.items():
        report(kind, limit, count, total)
