"""Tells whether files have changed, by their content: a copy or a move changes times and names, not that."""

import hashlib
from collections.abc import Iterable

from t5keras.io import storage

_WHOLE_BYTES = 1 << 30  # About a second's work.
_SAMPLES, _SAMPLE_BYTES = 256, 1 << 16


def fingerprint(paths: Iterable[storage.Path]) -> str:
    """Returns a digest of the files' contents, in their order.

    Up to 1 GiB in all, every byte counts. A corpus may have terabytes, so of more the digest takes each
    file's size, and 256 blocks spread evenly over them all.
    """
    sizes = [(path, storage.size(path)) for path in paths]
    total = sum(size for _, size in sizes)
    digest = hashlib.sha256(repr([size for _, size in sizes]).encode())
    stride = _SAMPLE_BYTES if total <= _WHOLE_BYTES else total // _SAMPLES
    start = 0
    for path, size in sizes:
        if offsets := range(-start % stride if stride > _SAMPLE_BYTES else 0, size, stride):
            with storage.open_file(path) as file:
                for offset in offsets:
                    file.seek(offset)
                    digest.update(file.read(_SAMPLE_BYTES))
        start += size
    return digest.hexdigest()
