"""The folder in which the registry's tasks look for official release files."""

import os

from t5keras.io import storage

_folder: str | None = None


def set_data_dir(folder: storage.Path | None) -> None:
    """Makes tasks read the release files under `folder`, a path or a URL. With None they read TFDS.

    It reaches tasks that are already registered, since a source looks for its files when it is read.
    """
    global _folder
    _folder = None if folder is None else os.path.expanduser(folder)


def get_data_dir() -> str | None:
    return _folder
