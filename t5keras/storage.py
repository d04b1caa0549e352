"""File operations on local paths, and on URLs such as `gs://` that `tf.io.gfile` reaches.

Local paths never import TensorFlow. Failures are `OSError`s on every file system.
"""

import contextlib
import glob as local_glob
import io
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from typing import Any, BinaryIO

from t5keras.errors import InputError

Path = str | os.PathLike[str]

MAX_SMALL_FILE = 2**28  # The tokenizer.json of mT5's 250,000 tokens has 16 MB.

_URL = re.compile(r"[a-z][a-z0-9+.-]+://")


def is_remote(path: Path) -> bool:
    return bool(_URL.match(os.fspath(path)))


@contextlib.contextmanager
def _gfile() -> Iterator[Any]:
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.NotFoundError as error:
        raise FileNotFoundError(error.message) from error
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


class _RemoteFile(io.RawIOBase):
    """A `GFile` as a standard raw stream, so that `gzip`, `csv` and buffering work on it."""

    def __init__(self, path: str, mode: str) -> None:
        self.name, self._mode = path, mode
        with _gfile() as gfile:
            self._file = gfile.GFile(path, mode)
            if mode == "rb":
                self._file.size()  # A GFile opens lazily; a missing file should fail here.
            else:
                self._file.write(b"")

    def readable(self) -> bool:
        return self._mode == "rb"

    def seekable(self) -> bool:
        return self.readable()

    def writable(self) -> bool:
        return not self.readable()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        with _gfile():
            data = self._file.read(len(view))
        view[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        chunk = bytes(data)
        with _gfile():
            self._file.write(chunk)
        return len(chunk)

    def seek(self, offset: int, whence: int = 0) -> int:
        with _gfile():
            self._file.seek(offset, whence)
            return int(self._file.tell())

    def close(self) -> None:
        if not self.closed:
            super().close()
            with _gfile():
                self._file.close()


def open_file(path: Path, mode: str = "rb") -> BinaryIO:
    """Opens a file in mode `rb`, `wb` or `ab`."""
    if not is_remote(path):
        return open(path, mode)  # type: ignore[return-value]
    raw = _RemoteFile(os.fspath(path), mode)
    return io.BufferedReader(raw, 1 << 20) if mode == "rb" else io.BufferedWriter(raw, 1 << 20)


@contextlib.contextmanager
def replace_file(path: Path) -> Iterator[BinaryIO]:
    """Opens `path` for writing so that it holds the old content or the whole new one, never a part."""
    folder, name = os.path.split(os.fspath(path))
    partial = os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with open_file(partial, "wb") as file:
            yield file
            if not is_remote(path):
                file.flush()
                os.fsync(file.fileno())
        rename(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            remove(partial)
        raise


def read_bytes(path: Path) -> bytes:
    with open_file(path) as file:
        return file.read()


def read_small_file(path: Path, kind: str) -> bytes:
    """Reads a config or a vocabulary, unless it is so large that it must be something else."""
    if (length := size(path)) > MAX_SMALL_FILE:
        raise InputError(f"{path} has {length:,} bytes, and {kind} has at most {MAX_SMALL_FILE:,}.")
    return read_bytes(path)


def write_bytes(path: Path, data: bytes) -> None:
    with replace_file(path) as file:
        file.write(data)


def exists(path: Path) -> bool:
    if not is_remote(path):
        return os.path.exists(path)
    with _gfile() as gfile:
        return bool(gfile.exists(os.fspath(path)))


def is_folder(path: Path) -> bool:
    if not is_remote(path):
        return os.path.isdir(path)
    with _gfile() as gfile:
        return bool(gfile.isdir(os.fspath(path)))


def is_file(path: Path) -> bool:
    """Safer than `exists` for a file: on `ram://`, the start of any name exists, as a folder."""
    return exists(path) and not is_folder(path)


def size(path: Path) -> int:
    if not is_remote(path):
        return os.path.getsize(path)
    with _gfile() as gfile:
        return int(gfile.stat(os.fspath(path)).length)


def list_folder(path: Path) -> list[str]:
    """Returns the sorted names in a folder."""
    if not is_remote(path):
        return sorted(os.listdir(path))
    with _gfile() as gfile:
        return sorted({name.strip("/") for name in gfile.listdir(os.fspath(path))} - {""})


def glob(pattern: Path) -> list[str]:
    if not is_remote(pattern):
        return sorted(local_glob.glob(os.fspath(pattern), recursive=True))
    with _gfile() as gfile:
        return sorted(gfile.glob(os.fspath(pattern)))


def make_folder(path: Path) -> None:
    if not is_remote(path):
        os.makedirs(path, exist_ok=True)
        return
    with _gfile() as gfile:
        gfile.makedirs(os.fspath(path))


def rename(source: Path, target: Path) -> None:
    """Moves one file over another. An object store copies it, but shows the target only when whole."""
    if not is_remote(source):
        os.replace(source, target)
        return
    with _gfile() as gfile:
        gfile.rename(os.fspath(source), os.fspath(target), overwrite=True)


def remove(path: Path) -> None:
    """Deletes a file, or a folder with all that it holds."""
    if is_remote(path):
        with _gfile() as gfile:
            (gfile.rmtree if gfile.isdir(os.fspath(path)) else gfile.remove)(os.fspath(path))
    elif os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.remove(path)
