"""The rows that `compare.py` prints."""

import statistics
from collections.abc import Sequence

HEADER = """| Work | Ours | Peer | Our figure | The peer's | Ratio: median (range) | Check |
|---|---|---|---|---|---|---|"""


def print_row(
    work: str, names: Sequence[str], rounds: Sequence[Sequence[float]], unit: str, check: str
) -> None:
    """Takes each round's cost, in seconds or MB, for us and for the peer. A ratio above 1 favours us."""
    figures = (statistics.median(costs) for costs in zip(*rounds, strict=True))
    ratios = [theirs / ours for ours, theirs in rounds]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    cells = [work, *names, *(f"{figure:.{0 if unit == 'MB' else 2}f} {unit}" for figure in figures)]
    print(f"| {' | '.join(cells)} | {statistics.median(ratios):.2f}{spread} | {check} |", flush=True)
