"""Keeps TensorFlow from waiting for cloud credentials that a command does not need."""

import os
from collections.abc import Iterable


def seek_credentials_only_for(paths: Iterable[str]) -> None:
    """TensorFlow asks Compute Engine's metadata server for them, and stalls where there is none."""
    if not any("gs://" in path for path in paths):
        os.environ.setdefault("NO_GCE_CHECK", "true")
