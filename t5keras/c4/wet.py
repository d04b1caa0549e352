"""Reads the pages of a WET file, and finds the next record after a broken one.

warcio parses the headers. Its `ArchiveIterator` (1.8.2) is no use here: it refuses a file that was gzipped
whole, ends at the first fault, and hands over a record that was cut short as if it were whole.
"""

import base64
import functools
import hashlib
import io
import re
from collections.abc import Iterator
from typing import BinaryIO

from warcio.statusandheaders import StatusAndHeaders, StatusAndHeadersParser

from t5keras.c4.page import MAX_RECORD_BYTES, Notes, Page
from t5keras.c4.stretches import is_damaged, stretches

RECORD_START = re.compile(rb"WARC/1\.\d\r?\n(?=[\w-]{1,64}:)")

_LOOKAHEAD = 128
_MAX_HEADER_BYTES = 1 << 16
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_RECORD_END = re.compile(rb"\r\n\r\n|\n\n|[\r\n]*(WARC/1\.|\Z)")
_HEADERS = StatusAndHeadersParser(["WARC/1."])


def read_wet(file: BinaryIO, notes: Notes) -> Iterator[Page]:
    # Some tools write a placeholder for the digest, or none. So digests count once one of them was right.
    # Damage to a file that was gzipped whole garbles the headers too, and then a lacking digest is a sign.
    had_right_digest, gzip_is_damaged = False, functools.cache(lambda: is_damaged(file))
    for chunks in stretches(file, notes):
        for headers, body in _records(_Window(chunks), notes):
            kind = headers.get_header("WARC-Type")
            if kind not in (None, "conversion"):
                continue
            url, date = _url(headers), headers.get_header("WARC-Date", "")
            intact = None if body is None else _matches_digest(headers, body)
            had_right_digest = had_right_digest or intact is True
            if not kind or not url:
                notes.fault(f"{_name(headers)} lacks its WARC-Type or its WARC-Target-URI")
            elif (
                had_right_digest
                and body is not None
                and not intact
                and (intact is False or gzip_is_damaged())
            ):
                notes.fault(f"{_name(headers)} does not match its WARC-Block-Digest")
            else:
                yield Page(url, date, None if body is None else notes.decode(body))


class _Window:
    """The part of a stretch that is being looked at."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.data, self._chunks = bytearray(), chunks

    def fill(self, size: int) -> bool:
        while len(self.data) < size and (chunk := next(self._chunks, None)) is not None:
            self.data += chunk
        return len(self.data) >= size

    def skip_to_record(self) -> tuple[int, bool]:
        """Moves to the next record, or the end. Returns the bytes passed, and whether all were blank."""
        skipped, blank = 0, True
        while True:
            more = self.fill(_MAX_HEADER_BYTES)
            found = RECORD_START.search(self.data)
            size = found.start() if found else len(self.data) - (_LOOKAHEAD if more else 0)
            skipped, blank = skipped + size, blank and not self.data[:size].strip(b"\r\n\t \xef\xbb\xbf")
            del self.data[:size]
            if found or not more:
                return skipped, blank


def _records(window: _Window, notes: Notes) -> Iterator[tuple[StatusAndHeaders, bytes | None]]:
    """Yields the headers and the body of each whole record. A giant one has no body."""
    last = "the start"
    while True:
        if not window.skip_to_record()[1]:
            notes.fault(f"what follows {last} is no record")
        window.fill(_MAX_HEADER_BYTES)
        if not window.data:
            return
        end = _BLANK_LINE.search(window.data, 0, _MAX_HEADER_BYTES)
        size = end.end() if end else _MAX_HEADER_BYTES
        if following := RECORD_START.search(window.data, 1, size):  # The headers broke off.
            end, size = None, following.start()
        headers = _HEADERS.parse(io.BytesIO(window.data[:size]))
        del window.data[:size]
        last, stated = _name(headers), headers.get_header("Content-Length", "")
        if not end or not re.fullmatch(r"[0-9]{1,18}", stated):
            notes.fault(f"{last} has broken headers")
        elif (length := int(stated)) > MAX_RECORD_BYTES:
            if window.skip_to_record()[0] >= length:
                yield headers, None
            else:
                notes.fault(f"{last} is cut short")
        else:
            window.fill(length + _LOOKAHEAD)
            if len(window.data) >= length and _RECORD_END.match(window.data, length):
                body = bytes(window.data[:length])
                del window.data[:length]
                yield headers, body
                continue
            short = len(window.data) < length
            notes.fault(f"{last} is cut short" if short else f"{last} does not end at its Content-Length")
        window.skip_to_record()


def _url(headers: StatusAndHeaders) -> str:
    return str(headers.get_header("WARC-Target-URI", "")).removeprefix("<").removesuffix(">")


def _name(headers: StatusAndHeaders) -> str:
    if url := _url(headers):
        return f"the record of {url:.200}"
    return (
        "the warcinfo record" if headers.get_header("WARC-Type") == "warcinfo" else "a record without a URL"
    )


def _matches_digest(headers: StatusAndHeaders, body: bytes) -> bool | None:
    """None if the record has no digest of Common Crawl's kind."""
    stated = re.fullmatch(r"sha1:([A-Z2-7]{32})", headers.get_header("WARC-Block-Digest", ""))
    return base64.b32decode(stated[1]) == hashlib.sha1(body).digest() if stated else None
