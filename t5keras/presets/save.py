"""Saves a model as a preset folder, in the layout of Transformers."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from t5keras import config_json
from t5keras.config import T5Config
from t5keras.errors import InputError
from t5keras.hub import CONFIG_FILE
from t5keras.io import storage
from t5keras.manifest import FORMAT_VERSION, MANIFEST_FILE
from t5keras.presets import names, shards, tensor_file, tokenizer_json
from t5keras.presets.load import check_variables
from t5keras.settings import Decoding, Settings, whole_number
from t5keras.text.tokenizer import Tokenizer
from t5keras.text.tokenizer_files import MODEL_FILE

_STAGING_FOLDER = ".preset.partial"
_TOKENIZER_FILES = (
    MODEL_FILE,
    "tokenizer.json",
    "tokenizer_config.json",
    "added_tokens.json",
    "special_tokens_map.json",
)


def save_preset(
    folder: storage.Path,
    config: T5Config,
    variables: Mapping[str, Any],
    tokenizer: Tokenizer | None,
    settings: Settings,
    *,
    max_shard_size: int = 5_000_000_000,
) -> None:
    """Saves a model. A preset already in `folder` is replaced only once every new file is written.

    Args:
        folder: A local path or a URL such as `gs://`. Files that are not part of a preset stay.
        config: The model's shape.
        variables: By the names of `config.weight_shapes()`. Each is read by `np.asarray`, one at a time.
        tokenizer: The vocabulary, if the model has one.
        settings: The template, the lengths and the decoding defaults.
        max_shard_size: The most bytes of weights in one file.
    """
    folder = os.path.expanduser(folder)
    whole_number("max_shard_size", max_shard_size)
    check_variables(variables, config.weight_shapes())
    if tokenizer is not None and tokenizer.vocab_size > config.vocab_size:
        raise InputError(
            f"The tokenizer has {tokenizer.vocab_size} tokens, but the model only {config.vocab_size}."
        )
    if not folder or folder.startswith("hf://") or (storage.exists(folder) and not storage.is_folder(folder)):
        raise InputError(f"{folder!r} is not a folder. A preset is saved to a folder, new or existing.")

    with _staging(folder) as staging:
        written = _write_weights(staging, config, variables, max_shard_size)
        for name, content in _small_files(config, tokenizer, settings).items():
            storage.write_bytes(os.path.join(staging, name), content)
            written.append(name)
        _publish(staging, folder, written)


@contextlib.contextmanager
def _staging(folder: str) -> Iterator[str]:
    staging = os.path.join(folder, _STAGING_FOLDER)
    if storage.exists(staging):  # A killed process left it.
        storage.remove(staging)
    storage.make_folder(staging)
    try:
        yield staging
    finally:
        with contextlib.suppress(OSError):
            storage.remove(staging)


def _write_weights(staging: str, config: T5Config, variables: Mapping[str, Any], limit: int) -> list[str]:
    weights = names.stored_weights(config)
    ours = {stored.name: name for name, stored in weights.items()}

    def tensor(stored_name: str) -> np.ndarray:
        return np.asarray(variables[ours[stored_name]])

    files = shards.split({stored.name: stored.shape for stored in weights.values()}, limit)
    for name, shapes in files.items():
        with storage.replace_file(os.path.join(staging, name)) as file:
            tensor_file.write(file, shapes, tensor)
    if len(files) == 1:
        return [*files]
    storage.write_bytes(os.path.join(staging, shards.INDEX_FILE), _json(shards.index(files)))
    return [*files, shards.INDEX_FILE]


def _small_files(config: T5Config, tokenizer: Tokenizer | None, settings: Settings) -> dict[str, bytes]:
    files = {}
    manifest: dict[str, Any] = {"format_version": FORMAT_VERSION, "settings": settings.to_dict()}
    if tokenizer is not None:
        manifest["tokenizer"] = {"extra_ids": tokenizer.extra_ids, "added_tokens": tokenizer.added_tokens}
        files[MODEL_FILE] = tokenizer.model
        files |= {name: _json(values) for name, values in tokenizer_json.describe(tokenizer).items()}
    files["generation_config.json"] = _json(_generation_config(settings.decoding))
    files[MANIFEST_FILE] = _json(manifest)
    files[CONFIG_FILE] = _json(config_json.to_json(dataclasses.asdict(config)))  # Last: it marks a preset.
    return files


def _generation_config(decoding: Decoding) -> dict[str, Any]:
    """The defaults of Transformers' `generate`. Its length penalty has another formula, and is left out."""
    values: dict[str, Any] = {
        **config_json.TOKEN_IDS,
        "max_length": decoding.max_length + 1,  # It counts the start token.
        "num_beams": decoding.num_beams,
    }
    if decoding.samples:
        values["do_sample"] = True
        values["temperature"] = decoding.temperature or 1.0
        values["top_k"] = decoding.top_k or 0
        values["top_p"] = decoding.top_p or 1.0
    return values


def _publish(staging: str, folder: str, written: list[str]) -> None:
    """Moves the new files in, and removes those of the earlier preset that they do not replace."""
    before = storage.list_folder(folder)

    def move() -> None:
        for name in written:
            if storage.is_file(source := os.path.join(staging, name)):
                storage.rename(source, os.path.join(folder, name))
        for name in before:
            of_a_preset = shards.is_weights_file(name) or (name in _TOKENIZER_FILES and CONFIG_FILE in before)
            if of_a_preset and name not in written:
                with contextlib.suppress(FileNotFoundError):
                    storage.remove(os.path.join(folder, name))

    try:
        move()
    except KeyboardInterrupt:  # Stopping halfway would leave parts of two models, and neither whole.
        move()
        raise


def _json(values: Mapping[str, Any]) -> bytes:
    return (json.dumps(values, indent=2) + "\n").encode()
