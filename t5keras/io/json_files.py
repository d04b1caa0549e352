"""The small JSON files of our formats, and the one check of their `format_version`."""

import json
from collections.abc import Mapping
from typing import Any

from t5keras.errors import InputError
from t5keras.io import storage


def read_json(path: storage.Path) -> dict[str, Any]:
    content = storage.read_small_file(path, "a JSON file of settings")
    try:
        values = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Copy or save it again.") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold a JSON object, not a {type(values).__name__}.")
    return values


def read_versioned(path: storage.Path, newest: int) -> dict[str, Any]:
    """Reads a file of ours, unless a later t5keras wrote it in a format after `newest`."""
    values = read_json(path)
    check_version(str(path), values, newest)
    return values


def check_version(where: str, values: Mapping[str, Any], newest: int) -> None:
    version = values.get("format_version")
    if type(version) is not int or version < 1:
        raise InputError(f"{where}: format_version must be a whole number above 0, not {version!r}.")
    if version > newest:
        raise InputError(
            f"{where} has format version {version}, and this t5keras reads up to {newest}. "
            "Upgrade t5keras to load it."
        )


def write_json(path: storage.Path, values: Mapping[str, Any]) -> None:
    storage.write_bytes(path, (json.dumps(values, indent=2) + "\n").encode())
