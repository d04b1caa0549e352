"""Tells a classifier's labels from free text, and checks the labels that a model is asked about."""

import collections
import difflib
from collections.abc import Callable, Iterable, Sequence

from t5keras.errors import InputError

MAX_LABELS = 1000
_LONGEST_LABEL = 200
_LISTED = 20


def labels_after(targets: Iterable[str], earlier: Sequence[str] | None = None) -> tuple[str, ...] | None:
    """Returns the labels, sorted, that a model has once it is trained on `targets`. For free text, None.

    Targets are labels if each is one short line, and at least half of the distinct ones come again. The
    `earlier` labels stay if the targets continue them: half or more are known, or all are one label.
    """
    known = {label.strip(): label for label in earlier or ()}
    written, counts = collections.Counter[str](), collections.Counter[str]()
    for label in targets:
        key = label.strip()
        written[label] += 1
        counts[key] += 1
        if len(counts) > MAX_LABELS or len(key) > _LONGEST_LABEL or "\n" in key:
            return None
    # A stray space may be a token, so a label is scored as it was most often written.
    spellings = known | {label.strip(): label for label, _ in reversed(written.most_common())}
    repeated = sum(count > 1 for count in counts.values())
    if known and counts and (2 * len(counts.keys() & known) >= len(counts) or len(counts) == repeated == 1):
        return tuple(sorted(spellings.values()))
    if 2 <= len(counts) <= 2 * repeated:
        return tuple(sorted(spellings[key] for key in counts))
    return None


def as_trained(
    labels: Sequence[str], trained: Sequence[str], without_eos: Callable[[str], str] = str
) -> list[str]:
    """Returns `labels` as the model learned to write them, or refuses one that it was not trained on."""
    known = {without_eos(label).strip(): label for label in trained}
    labels = [without_eos(label) if isinstance(label, str) else label for label in labels]
    for label in labels:
        if not isinstance(label, str) or label.strip() not in known:
            by_case = {key.casefold(): key for key in known}
            (nearest,) = difflib.get_close_matches(str(label).casefold(), by_case, n=1, cutoff=0)
            listed = ", ".join(map(repr, list(known)[:_LISTED])) + (", ..." if len(known) > _LISTED else "")
            raise InputError(
                f"The model was not trained on the label {label!r}. The nearest is {by_case[nearest]!r}. "
                f"It has: {listed}."
            )
    return [known[label.strip()] for label in labels]
