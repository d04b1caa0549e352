"""One file of a corpus, and what its first lines say about it. In a table or JSON, a row counts as a line."""

import array
import dataclasses
import itertools
import zlib

from t5keras.data.files.corpora import CorpusFormat, read_texts

HEAD_CHARACTERS = 1 << 16


@dataclasses.dataclass(frozen=True)
class CorpusFile:
    """Only `path` depends on the format, the encoding or the compression.

    Attributes:
        line_sizes: The characters of text in each of the first lines.
        complete: Whether those are all the lines.
        fingerprint: A hash of the text that the file starts with.
    """

    path: str
    line_sizes: "array.array[int]"
    complete: bool
    fingerprint: int

    @classmethod
    def sample(cls, path: str, form: CorpusFormat, characters: int) -> "CorpusFile":
        """Reads and checks about this many characters, at least `HEAD_CHARACTERS`."""
        sizes, total, fingerprint = array.array("i"), 0, 0
        for text in read_texts(path, form):
            if total >= characters:
                return cls(path, sizes, False, fingerprint)
            if total < HEAD_CHARACTERS:
                fingerprint = zlib.crc32(text.encode(), fingerprint)
            sizes.append(len(text))
            total += len(text) + 1
        return cls(path, sizes, True, fingerprint)

    def lines_in(self, characters: int) -> int:
        """Returns how many lines hold about that much text, judging by the head of the file."""
        totals = list(itertools.accumulate(size + 1 for size in self.line_sizes))
        count = min(sum(total < HEAD_CHARACTERS for total in totals) + 1, len(totals))
        return max(1, characters * count // totals[count - 1])
