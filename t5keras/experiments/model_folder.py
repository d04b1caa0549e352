"""Decides whether a run may save to a folder."""

import os

from t5keras import storage
from t5keras.errors import InputError
from t5keras.hub import CONFIG_FILE
from t5keras.presets.load import open_preset


def check_model_folder(folder: str, overwrite: bool) -> None:
    """Raises an error unless `folder` is new, empty, or holds a model to replace. It writes nothing."""
    if not folder or folder.startswith("hf://"):
        raise InputError(f"--model-dir must be a folder to save to, not {folder!r}.")
    folder = os.path.expanduser(folder)
    if not storage.is_remote(folder):
        _check_writable(folder)
    # Hidden files are what a file browser, or a save that was killed, leaves in an empty folder.
    names = storage.list_folder(folder) if storage.exists(folder) else []
    names = [name for name in names if not name.startswith(".")]
    if names and (CONFIG_FILE not in names or not _is_t5(folder)):
        raise InputError(
            f"{folder} holds other files, such as {names[0]}, and no T5 model. "
            "Give --model-dir a new or empty folder."
        )
    check_replaceable(folder, overwrite)


def check_replaceable(folder: str, overwrite: bool) -> None:
    """Raises an error if `folder` holds a model that has to stay."""
    if not overwrite and storage.exists(os.path.join(os.path.expanduser(folder), CONFIG_FILE)):
        raise InputError(
            f"{folder} already holds a model. Give another --model-dir, or --overwrite to replace it."
        )


def _check_writable(folder: str) -> None:
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        raise InputError(f"Cannot save to {folder}: {nearest} is not a folder. Give another --model-dir.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot save to {folder}: {nearest} is read-only. Give another --model-dir.")


def _is_t5(folder: str) -> bool:
    try:
        open_preset(folder)
    except InputError:
        return False
    return True
