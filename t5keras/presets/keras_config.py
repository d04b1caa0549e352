"""A model's shape, tokenizer and settings as the config in a `.keras` file."""

import base64
import dataclasses
import zlib
from typing import Any

from t5keras.config import T5Config
from t5keras.errors import InputError
from t5keras.settings import Settings
from t5keras.text.tokenizer import Tokenizer

FORMAT_VERSION = 1


def to_config(model: Any) -> dict[str, Any]:
    """The vocabulary is part of the config, so that a cloned model has it too."""
    tokenizer = model.tokenizer and {
        "model": base64.b64encode(zlib.compress(model.tokenizer.model)).decode(),
        "extra_ids": model.tokenizer.extra_ids,
        "added_tokens": list(model.tokenizer.added_tokens),
    }
    return {
        "format_version": FORMAT_VERSION,
        "config": dataclasses.asdict(model.config),
        "tokenizer": tokenizer,
        "settings": model.settings.to_dict(),
        "name": model.name,
        "trainable": model.trainable,
        "frozen": [name for name, weight in model._named_weights().items() if not weight.trainable],
        "dtype": model.dtype_policy.name,
    }


def from_config(cls: Any, config: dict[str, Any]) -> Any:
    model = cls(**_arguments({name: value for name, value in config.items() if name != "frozen"}))
    for name, weight in model._named_weights().items():
        weight.trainable = name not in config["frozen"]
    return model


def _arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    version = arguments.pop("format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"This model is in format {version}, from a newer t5keras. Upgrade t5keras to open it."
        )
    tokenizer = arguments["tokenizer"]
    if tokenizer is not None:
        model = zlib.decompress(base64.b64decode(tokenizer["model"]))
        tokenizer = Tokenizer(model, extra_ids=tokenizer["extra_ids"], added_tokens=tokenizer["added_tokens"])
    return {
        **arguments,
        "config": T5Config(**arguments["config"]),
        "tokenizer": tokenizer,
        "settings": Settings.from_dict(arguments["settings"]),
    }
