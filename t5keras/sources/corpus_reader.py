"""Reads the lines of a corpus by their position, which is all that a saved iterator then has to hold."""

import collections
import itertools
import threading
from collections.abc import Iterator

from t5keras.data.files.corpora import DEFAULT_FORMAT, CorpusFormat, read_texts


class CorpusReader:
    """A result depends on the arguments alone. A file stays open, so that reading on needs no second start.

    Args:
        open_files: How many stay open. The one that was used longest ago is closed first.
    """

    def __init__(self, open_files: int, form: CorpusFormat = DEFAULT_FORMAT) -> None:
        self._form = form
        # A path, the position of its next line, and its lines. Two iterators may stand at one place.
        self._open: collections.deque[tuple[str, int, Iterator[str]]] = collections.deque(maxlen=open_files)
        self._lock = threading.Lock()

    def read(self, path: str, start: int, count: int) -> list[str]:
        """Returns `count` lines from the position `start`: fewer at the end of the file, and none past it."""
        rest = self._take(path, start) or itertools.islice(read_texts(path, self._form), start, None)
        if lines := list(itertools.islice(rest, count)):
            with self._lock:
                self._open.append((path, start + count, rest))
        return lines

    def _take(self, path: str, start: int) -> Iterator[str] | None:
        with self._lock:
            for entry in self._open:
                if entry[:2] == (path, start):
                    self._open.remove(entry)
                    return entry[2]
        return None
