"""Finds the labels that a model will have after `fit`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from t5keras.data.strings import as_list
from t5keras.text.labels import labels_after

_MOST_READ = 1_000_000


def labels_after_fit(
    x: Any, y: Any, validation_split: float, earlier: Sequence[str] | None
) -> tuple[str, ...] | None:
    """Targets that cannot be seen beforehand give None: the earlier labels may not hold for them."""
    if hasattr(x, "output_features"):
        from t5keras.registry.registration import labels_of

        return labels_of(x)
    if isinstance(x, tf.data.Dataset):
        spec = x.element_spec
        has_text = isinstance(spec, tuple) and len(spec) > 1 and getattr(spec[1], "dtype", None) == tf.string
        return labels_after(_targets(x), earlier) if has_text and 0 < x.cardinality() <= _MOST_READ else None
    if y is None:
        return None
    targets = as_list(y, "targets")
    if not all(isinstance(target, str) for target in targets):
        return None
    return labels_after(map(str, targets[: int(len(targets) * (1 - validation_split))]), earlier)


def _targets(dataset: tf.data.Dataset) -> Iterator[str]:
    targets = dataset.map(tf.autograph.experimental.do_not_convert(lambda *parts: tf.reshape(parts[1], [-1])))
    for batch in targets.rebatch(4096).as_numpy_iterator():
        yield from (text.decode(errors="replace") for text in np.ravel(batch))
