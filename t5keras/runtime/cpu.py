"""Which instructions this machine has, where that decides the fastest form of a product."""

import contextlib
import functools
import pathlib


@functools.cache
def has_any(*features: str) -> bool:
    """Takes names as Linux gives them, or parts of those. On other systems it finds none."""
    with contextlib.suppress(OSError):
        listed = pathlib.Path("/proc/cpuinfo").read_bytes()
        return any(feature.encode() in listed for feature in features)
    return False
