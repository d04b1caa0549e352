"""Keeps the LiteRT graph of each shape in the user's cache, so that TensorFlow converts it only once.

A file is a checksum and a `GraphTemplate`, which has no weights. Any fault of the cache costs a conversion.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import pathlib
import re
import subprocess
import sys

from t5keras import __version__
from t5keras.config import T5Config
from t5keras.errors import InputError, first_line
from t5keras.export.litert_template import GraphTemplate
from t5keras.io import storage
from t5keras.runtime.installed import names_beside

VARIABLE = "T5KERAS_CACHE"

_PACKAGE = pathlib.Path(__file__).parents[1]
# All code that decides a graph. In an editable install it changes while the version stays.
_SOURCES = (
    "config.py",
    "layers/*.py",
    "runtime/products.py",
    "engines/litert_files.py",
    "export/litert_*.py",
)
_CHECKSUM_BYTES = 32


class ConversionError(InputError):
    """This machine cannot convert a shape, as when it has no TensorFlow, or no folder for temporary files."""


def template_for(config: T5Config, quantize: str | None, is_export: bool = False) -> GraphTemplate:
    """Returns the template for models of this shape, with any LoRA merged in."""
    config = config.without_lora().replace(dropout_rate=0.0)
    has_screen = not (quantize or is_export)  # An export has only the signatures of docs/serving.md.
    key = _key(config, quantize, has_screen)
    path = os.path.join(cache_folder(), "litert", f"{key.hex()[:32]}.graph")
    with contextlib.suppress(InputError, OSError):
        content = storage.read_small_file(path, "a graph") if os.path.isfile(path) else b""
        if content[:_CHECKSUM_BYTES] == _checksum(key, body := content[_CHECKSUM_BYTES:]):
            return GraphTemplate.from_bytes(body)

    _say("Converting a model of this shape for LiteRT. That needs TensorFlow and is slow, but is done once.")
    try:
        body = _convert(config, quantize, has_screen)
    except OSError as error:
        raise ConversionError(f"The graph could not be converted for LiteRT: {first_line(error)}.") from error
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        storage.write_bytes(path, _checksum(key, body) + body)
    except OSError as error:
        _say(
            f"The graph cannot be kept in {cache_folder()} ({error.strerror}), so it will be converted "
            f"again. Set {VARIABLE} to a folder that can be written."
        )
    return GraphTemplate.from_bytes(body)


def cache_folder() -> str:
    if stated := os.environ.get(VARIABLE):
        return os.path.abspath(os.path.expanduser(stated))
    import platformdirs

    return platformdirs.user_cache_dir("t5keras")


def _key(config: T5Config, quantize: str | None, has_screen: bool) -> bytes:
    converters = [
        name
        for package in ("tensorflow", "keras")
        for name in names_beside(package)
        if re.fullmatch(rf"{package}(_cpu|_tpu|_rocm)?-.*\.dist-info", name)
    ]
    digest = hashlib.sha256(
        json.dumps([__version__, converters, dataclasses.asdict(config), quantize, has_screen]).encode()
    )
    for pattern in _SOURCES:
        for path in sorted(_PACKAGE.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.digest()


def _checksum(key: bytes, body: bytes) -> bytes:
    """It covers the key, so that the whole file of another shape does not pass either."""
    return hashlib.sha256(key + body).digest()


def _convert(config: T5Config, quantize: str | None, has_screen: bool) -> bytes:
    if not _runs_tensorflow():
        return _convert_apart(config, quantize, has_screen)
    from t5keras.export.litert_conversion import convert

    return convert(config, quantize, has_screen).to_bytes()


def _runs_tensorflow() -> bool:
    if sys.modules.get("keras") is None:
        return False
    from t5keras.runtime.backend import needs_tensorflow

    try:
        needs_tensorflow("Converting")
    except InputError:
        return False
    return True


def _convert_apart(config: T5Config, quantize: str | None, has_screen: bool) -> bytes:
    """In another process TensorFlow takes none of this one's memory or GPUs, whatever its backend is."""
    settings = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3"}
    done = subprocess.run(
        [sys.executable, "-P", "-m", "t5keras.export.litert_process"],
        input=json.dumps([dataclasses.asdict(config), quantize, has_screen]).encode(),
        env={**os.environ, **settings, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        capture_output=True,
    )
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        ending = f"TensorFlow ended with status {done.returncode}"
        raise ChildProcessError(lines[-1] if done.returncode == 1 and lines else ending)
    return done.stdout


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
