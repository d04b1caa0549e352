"""`t5keras.json`: the format version of a preset, and what the Hugging Face layout has no place for."""

from typing import Any

from t5keras.errors import InputError
from t5keras.hub import Source

MANIFEST_FILE = "t5keras.json"
FORMAT_VERSION = 1
EXPORT_FILE = "t5keras_export.json"  # Takes the manifest's place in an export.
EXPORT_FORMAT_VERSION = 1


def read_manifest(source: Source) -> dict[str, dict[str, Any]]:
    """Returns the sections `settings` and `tokenizer`, those that the preset has."""
    values = None if source.release else source.read_json(MANIFEST_FILE)
    if values is None:
        return {}
    where = f"{source.name}/{MANIFEST_FILE}"
    check_version(where, values, FORMAT_VERSION)
    sections: dict[str, Any] = {name: values[name] for name in ("settings", "tokenizer") if name in values}
    for name, section in sections.items():
        if not isinstance(section, dict):
            raise InputError(f"{where}: {name} must be a JSON object, not {section!r}.")
    return sections


def check_version(where: str, values: dict[str, Any], newest: int) -> None:
    version = values.get("format_version")
    if type(version) is not int or version < 1:
        raise InputError(f"{where}: format_version must be a whole number above 0, not {version!r}.")
    if version > newest:
        raise InputError(
            f"{where} has format version {version}, and this t5keras reads up to {newest}. "
            "Upgrade t5keras to load it."
        )
