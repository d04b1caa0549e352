"""One file of a corpus: what its first lines say about it, and how any of its lines become text."""

import array
import codecs
import dataclasses
import itertools
import json
import zlib
from collections.abc import Iterable, Iterator

from t5keras import storage
from t5keras.data.files.lines import MAX_LINE
from t5keras.data.files.source import extension, open_source
from t5keras.errors import InputError

HEAD_CHARACTERS = 1 << 16

_JSON_ENDINGS = (".jsonl", ".ndjson", ".json")
_TABLE_ENDINGS = (".csv", ".tsv", ".parquet", ".xlsx")
_AS_UTF8 = "A corpus is streamed as UTF-8, plain or gzipped. Convert the file, as with iconv -t UTF-8."


@dataclasses.dataclass
class CorpusFile:
    """Plain text or JSON Lines. No attribute but `gzipped` depends on compression, marks or line endings.

    Attributes:
        line_sizes: The characters of text in each of the first lines.
        complete: Whether those are all the lines.
        fingerprint: A hash of the text that the file starts with.
    """

    path: str
    gzipped: bool
    is_json: bool
    line_sizes: "array.array[int]" = dataclasses.field(default_factory=lambda: array.array("i"))
    complete: bool = True
    fingerprint: int = 0

    @classmethod
    def sample(cls, path: str, characters: int) -> "CorpusFile":
        """Reads and checks about this many characters, at least `HEAD_CHARACTERS`."""
        if extension(path) in _TABLE_ENDINGS:
            raise InputError(
                f"{path} is a table, and a corpus is plain text or JSON Lines. Save its text as .txt."
            )
        try:
            with storage.open_file(path) as raw:
                gzipped = raw.read(2) == b"\x1f\x8b"
            with open_source(path) as source:
                _check_head(path, source.head)
                file = cls(path, gzipped, extension(path) in _JSON_ENDINGS or _starts_as_json(source.head))
                file._measure(iter(lambda: source.file.readline(4 * MAX_LINE), b""), characters)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
        return file

    def lines_in(self, characters: int) -> int:
        """Returns how many lines hold about that much text, judging by the head of the file."""
        totals = list(itertools.accumulate(size + 1 for size in self.line_sizes))
        count = min(sum(total < HEAD_CHARACTERS for total in totals) + 1, len(totals))
        return max(1, characters * count // totals[count - 1])

    def texts(self, lines: Iterable[bytes], first_number: int) -> list[str]:
        """Returns the text of each line, given the number of the first."""
        return [self._text(line, number) for number, line in enumerate(lines, first_number)]

    def _measure(self, lines: Iterator[bytes], characters: int) -> None:
        total = 0
        for number, line in enumerate(lines, 1):
            if total >= characters:
                self.complete = False
                return
            text = self._text(line.replace(b"\r", b""), number)  # TensorFlow drops them wherever they stand.
            if total < HEAD_CHARACTERS:
                self.fingerprint = zlib.crc32(text.encode(), self.fingerprint)
            self.line_sizes.append(len(text))
            total += len(text) + 1

    def _text(self, line: bytes, number: int) -> str:
        if len(line) > MAX_LINE:
            raise self._fault(
                number, f"longer than {MAX_LINE:,} bytes. Break it into lines, as with fold -s."
            )
        try:
            text = line.decode().lstrip("\ufeff").strip()
        except UnicodeDecodeError:
            raise self._fault(number, f"not UTF-8. {_AS_UTF8}") from None
        return self._json_text(text, number) if self.is_json and text else text

    def _json_text(self, line: str, number: int) -> str:
        example = 'Each line must be one object, such as {"text": "A document."}.'
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise self._fault(number, f"not valid JSON ({cause}). {example}") from None
        if not isinstance(record, dict):
            raise self._fault(number, f"not a JSON object. {example}")
        if "text" not in record:
            raise self._fault(number, f'no "text" among the keys {list(record)!s:.200}. {example}')
        if not isinstance(record["text"], str):
            raise self._fault(number, f'"text" is {json.dumps(record["text"]):.60}, not a string. {example}')
        # Crawled text holds halves of escaped emoji, which UTF-8 cannot.
        return record["text"].strip().encode(errors="ignore").decode()

    def _fault(self, number: int, message: str) -> InputError:
        return InputError(f"{self.path}, line {number}: {message}")


def _check_head(path: str, head: bytes) -> None:
    if b"\0" in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path}: UTF-16, UTF-32, or not text at all. {_AS_UTF8}")
    if head.count(b"\r", 0, -1) > 2 * head.count(b"\r\n") + head.count(b"\n"):
        raise InputError(f"{path}: its lines end in a carriage return alone. Save it with line feeds.")


def _starts_as_json(head: bytes) -> bool:
    start = head.removeprefix(codecs.BOM_UTF8).lstrip()
    try:
        return start.startswith(b'{"') and "text" in json.loads(start.partition(b"\n")[0])
    except (ValueError, RecursionError):
        return start.startswith(b'{"text"')
