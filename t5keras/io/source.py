"""Opens a path, a URL or standard input as bytes, unpacking gzip."""

import contextlib
import dataclasses
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from t5keras.errors import InputError, suggest
from t5keras.io import storage

_HEAD_BYTES = 1 << 16
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:")


@dataclasses.dataclass(frozen=True)
class Source:
    """An open file.

    Attributes:
        name: For messages.
        file: Its bytes, unpacked.
        head: The first of them, which show its format.
        encoding: Of its text. None is UTF-8.
        flag: How the user names an encoding, for messages. None if the file has to be UTF-8.
    """

    name: str
    file: BinaryIO
    head: bytes
    encoding: str | None
    flag: str | None


def extension(path: storage.Path) -> str:
    """Returns `.csv` for `Train.CSV.gz`."""
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


def can_reread(path: storage.Path) -> bool:
    """False for standard input, pipes and devices, whose content is gone once it is read."""
    if os.fspath(path) == "-":
        return False
    return os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)


def check_encoding(encoding: str | None, flag: str | None = "--encoding") -> None:
    try:
        b"\0\0\0\0".decode("utf-8" if encoding is None else encoding, "ignore")
    except (LookupError, ValueError):  # Python has codecs such as `hex` and `idna` too, which read no files.
        raise InputError(
            f"{flag or 'The encoding'} {encoding!r} is not a known text encoding. "
            "Give a name such as utf-8, utf-16, cp1252, cp1251, gbk, euc-kr or shift_jis."
        ) from None


@contextlib.contextmanager
def open_source(
    path: storage.Path, encoding: str | None = None, flag: str | None = "--encoding"
) -> Iterator[Source]:
    check_encoding(encoding, flag)
    name = os.fspath(path)
    with contextlib.ExitStack() as stack:
        stream: Any
        if name == "-":
            name, stream = "standard input", sys.stdin.buffer
        else:
            stream = stack.enter_context(_open(name))
        file = io.BufferedReader(_Borrowed(stream), _HEAD_BYTES)
        head = file.peek()
        try:
            if head.startswith(b"\x1f\x8b"):
                file = io.BufferedReader(_Borrowed(gzip.GzipFile(fileobj=file)), _HEAD_BYTES)
                head = file.peek()
            if _LFS_POINTER.match(head):
                raise InputError(
                    f"{name} is a Git LFS pointer, and not the file that it stands for. "
                    "Run `git lfs pull` in its repository."
                )
            yield Source(name, file, head, encoding, flag)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{name}: the gzip data is cut short or damaged ({error}). Copy or download it again."
            ) from error


def _open(path: str) -> Any:
    if storage.is_folder(path):
        raise InputError(f"{path} is a folder. Name a file in it.")
    try:
        return storage.open_file(path)
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file.{nearest_name(path)}") from error


def nearest_name(path: str) -> str:
    """Returns ` Did you mean 'x'?` if the folder of a missing path holds a name like it, or else ""."""
    folder, name = os.path.split(path)
    return suggest(name, storage.list_folder(folder or ".") if storage.is_folder(folder or ".") else [])


class _Borrowed(io.RawIOBase):
    """A stream that others close. It hands over what has arrived, so a typed line is seen at once."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return int(self._stream.readinto1(buffer))

    def seekable(self) -> bool:
        return bool(self._stream.seekable())

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._stream.seek(offset, whence))
