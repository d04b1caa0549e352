"""Keeps the finished rows of an unfinished output in `OUTPUT.partial`, which is also the output's lock.

The rows are JSON Lines, in chunks. A line before each chunk has its length, and a checksum of its rows and of
all that they depend on. A chunk that is torn, damaged or stale fails the checksum.
"""

import contextlib
import dataclasses
import fcntl
import hashlib
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, Protocol

from t5keras.errors import InputError
from t5keras.io import locks, storage

FORMAT_VERSION = 1
SUFFIX = ".partial"

_MARK = b'{"t5keras_partial": '
_MODE = 0o600  # It has the inputs, even where the output will not.
_PART = re.compile(r"\d{8}\.jsonl")


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Rows that are made together, and `notes` on them for whoever takes them up again. Both are JSON."""

    rows: Sequence[Mapping[str, Any]]
    notes: Any = None

    def to_bytes(self, key: Any) -> bytes:
        head = {"t5keras_partial": FORMAT_VERSION, "rows": len(self.rows), "notes": self.notes}
        head["checksum"] = hashlib.sha256(json.dumps([key, head, self.rows]).encode()).hexdigest()
        text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in (head, *self.rows))
        return text.encode(errors="backslashreplace")  # That is JSON's own escape for a lone surrogate.

    @classmethod
    def from_bytes(cls, data: bytes) -> "Chunk":
        head, *rows = map(json.loads, data.splitlines())
        return cls(rows, head["notes"])


class PartialFile(Protocol):
    """Chunks are read from the first on. Writing one drops those that have not been accepted."""

    def peek(self) -> bytes:
        """Returns the next chunk, or nothing at the end."""

    def accept(self, data: bytes) -> None:
        """Moves past what `peek` returned."""

    def write(self, data: bytes) -> None: ...

    def chunks(self) -> Iterator[bytes]:
        """Yields what was accepted and written."""

    def clear(self) -> None: ...


@contextlib.contextmanager
def open_partial(output: str, option: str) -> Iterator[PartialFile]:
    """Keeps other commands away from `output`. The partial file stays afterwards unless it is empty."""
    path = output + SUFFIX
    with contextlib.ExitStack() as stack:
        try:
            partial = stack.enter_context(_in_bucket(path) if storage.is_remote(path) else _on_disk(path))
        except locks.Busy:
            fault = f"Another command is writing {output}. Wait for it"
        except FileExistsError:
            fault = f"{path} is not ours to replace, and we need that name. Move it away"
        except PermissionError:
            fault = f"There is no permission to write {path}. Change that"
        else:
            yield partial
            return
    raise InputError(f"{fault}, or give another {option}.")


class _File:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._end = file, 0

    def peek(self) -> bytes:
        return self._read(self._end)

    def accept(self, data: bytes) -> None:
        self._end += len(data)

    def write(self, data: bytes) -> None:
        self._file.truncate(self._file.seek(self._end))
        self._file.write(data)
        self._file.flush()
        self._end += len(data)

    def chunks(self) -> Iterator[bytes]:
        start = 0
        while start < self._end and (data := self._read(start)):
            yield data
            start += len(data)

    def clear(self) -> None:
        self._file.truncate(self._file.seek(0))

    def _read(self, start: int) -> bytes:
        self._file.seek(start)
        head = self._file.readline()
        count = re.search(rb'"rows": (\d{1,9})', head)
        return head + b"".join(itertools.islice(self._file, int(count[1]) if count else 0))


@contextlib.contextmanager
def _on_disk(path: str) -> Iterator[PartialFile]:
    """The lock is on the file itself, so that nothing else stays after a kill. filelock would empty it."""
    if os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path)):
        raise FileExistsError(path)
    with open(path, "r+b", opener=_create) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise locks.Busy from None
        except OSError:  # Some network disks have no locks.
            pass
        if not _is_at(file, path):  # The last holder deleted it between our opening and our lock.
            raise locks.Busy
        if not _MARK.startswith(file.read(len(_MARK))):
            raise FileExistsError(path)
        with contextlib.suppress(OSError):  # A mounted bucket or a FAT disk has no modes.
            os.fchmod(file.fileno(), _MODE)  # A copy of the folder may have widened it.
        try:
            yield _File(file)
        finally:
            if _is_at(file, path) and not os.path.getsize(path):
                os.remove(path)


def _create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, _MODE)


def _is_at(file: BinaryIO, path: str) -> bool:
    return os.path.exists(path) and os.path.samestat(os.fstat(file.fileno()), os.stat(path))


class _Objects:
    """A bucket cannot append, so there the partial file is a folder with an object for each chunk."""

    def __init__(self, folder: str, is_held: Callable[[], bool]) -> None:
        self._folder, self._is_held, self._count = folder, is_held, 0
        self._names = set(filter(_PART.fullmatch, storage.list_folder(folder)))
        for name in sorted(self._names)[:1]:
            if not storage.read_bytes(f"{folder}/{name}").startswith(_MARK):
                raise FileExistsError(folder)

    def peek(self) -> bytes:
        return self._read(self._count) if _name(self._count) in self._names else b""

    def accept(self, data: bytes) -> None:
        self._count += 1

    def write(self, data: bytes) -> None:
        self._drop_from(self._count)
        with storage.open_file(f"{self._folder}/{_name(self._count)}", "wb") as file:
            file.write(data)
        self._names.add(_name(self._count))
        self._count += 1

    def chunks(self) -> Iterator[bytes]:
        self._check_lock()
        return map(self._read, range(self._count))

    def clear(self) -> None:
        self._drop_from(0)

    def _read(self, index: int) -> bytes:
        return storage.read_bytes(f"{self._folder}/{_name(index)}")

    def _drop_from(self, index: int) -> None:
        self._check_lock()
        first = _name(index)
        for name in sorted((name for name in self._names if name >= first), reverse=True):
            storage.remove(f"{self._folder}/{name}")
            self._names.remove(name)

    def _check_lock(self) -> None:
        if not self._is_held():
            raise OSError(f"This command lost its lock on {self._folder}, and another has taken over.")


@contextlib.contextmanager
def _in_bucket(folder: str) -> Iterator[PartialFile]:
    if storage.is_file(folder):
        raise FileExistsError(folder)
    with locks.lock(folder) as is_held:
        yield _Objects(folder, is_held)


def _name(index: int) -> str:
    return f"{index:08}.jsonl"
