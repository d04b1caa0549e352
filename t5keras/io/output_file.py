"""The file that a command's flag names for its results."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from t5keras.errors import InputError
from t5keras.io import storage
from t5keras.io.output import Write, check_output, is_stream, open_output
from t5keras.io.partial_file import SUFFIX, Chunk, PartialFile, open_partial


class OutputFile:
    """Has one writer at a time, appears only when it is whole, and is never a file that the command reads.

    ```python
    with OutputFile("out.csv", "--output", reads=["in.csv"]).open() as output:
        for inputs in chunks:
            key = [settings, inputs]
            if output.recall(key) is None:  # Unless a command that was stopped has made these rows.
                output.add(Chunk(work(inputs)), key)
    ```

    Standard output, a pipe or a device gets each chunk at once, and has nothing to recall.

    Args:
        option: The flag, for messages.
        reads: The files that the command reads. `-` is standard input.
    """

    def __init__(self, path: str, option: str, reads: Iterable[str] = ()) -> None:
        self._path, self._option = path.removeprefix("file://"), option
        self.is_stream = is_stream(self._path)
        self._target = os.path.realpath(self._path) if os.path.islink(self._path) else self._path
        self._reads = list(reads)
        self.check_not_read(self._reads)
        self._partial: PartialFile | None = None
        self._write: Write
        self._kept, self._has_added = 0, False

    def check_not_read(self, reads: Iterable[str]) -> None:
        """Raises an error if writing would change one of these files."""
        read = {_identity(path, sys.stdin) for path in reads} - {None}
        for path in [self._path] if self.is_stream else [self._path, self._target + SUFFIX]:
            if _identity(path, sys.stdout) in read:
                name = "Standard output" if path == "-" else path
                raise InputError(
                    f"{name} is the input, or another file that this command reads. "
                    f"Give another {self._option}."
                )

    @contextlib.contextmanager
    def open(
        self,
        columns: Sequence[str] = (),
        *,
        plain: Sequence[str] = (),
        suffix: str | None = None,
        resumable: bool = False,
    ) -> Iterator["OutputFile"]:
        """Takes the arguments of `open_output`. If the block fails, a `resumable` output keeps its rows."""
        if self.is_stream:
            with open_output(self._path, columns, plain=plain, suffix=suffix) as self._write:
                yield self
            return
        check_output(self._path, suffix)
        with open_partial(self._target, self._option) as partial:
            self._partial = partial
            read = {_identity(path, sys.stdin) for path in self._reads}
            for path in storage.unfinished_replacements(self._target):
                if _identity(path, None) not in read:
                    with contextlib.suppress(OSError):  # In a shared folder, it may be another user's.
                        storage.remove(path)
            try:
                yield self
                with open_output(self._path, columns, plain=plain, suffix=suffix) as write:
                    for data in partial.chunks():
                        for row in Chunk.from_bytes(data).rows:
                            write(row)
            except BaseException:
                if resumable and self._kept:
                    self._say(f"keeps {self._kept:,} finished rows. The same command goes on from there.")
                elif not resumable and self._has_added:
                    partial.clear()
                raise
            partial.clear()

    def recall(self, key: Any) -> Chunk | None:
        """Takes up the next chunk of the partial file, if that is whole and was added with this key."""
        if self._partial is None or self._has_added or not (data := self._partial.peek()):
            return None
        with contextlib.suppress(ValueError, LookupError, TypeError):
            if (chunk := Chunk.from_bytes(data)).to_bytes(key) == data:
                if not self._kept:
                    self._say("has finished rows. Going on from there.")
                self._partial.accept(data)
                self._kept += len(chunk.rows)
                return chunk
        self._say(
            "is cut short, or comes from other inputs, options or another model. "
            f"Starting again at row {self._kept + 1:,}."
        )
        return None

    def add(self, chunk: Chunk, key: Any = None) -> None:
        """Writes the next rows. `key` is all that they depend on, as JSON."""
        self._has_added = True
        if self._partial is None:
            for row in chunk.rows:
                self._write(row)
        else:
            self._partial.write(chunk.to_bytes(key))
            self._kept += len(chunk.rows)

    def _say(self, news: str) -> None:
        print(f"{self._target}{SUFFIX} {news}", file=sys.stderr)


def _identity(path: str, stream: Any) -> object:
    """Is equal for all names of one file, with `stream` for `-`. A terminal, pipe or device has none."""
    path = path.removeprefix("file://")
    if storage.is_remote(path):
        return path
    try:
        file = stream.fileno() if path == "-" else path
        status = os.stat(file)
    except OSError:
        return None if path == "-" else os.path.realpath(path)
    return (status.st_dev, status.st_ino) if os.path.isfile(file) else None
