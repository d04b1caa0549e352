"""Finds listed words and phrases in a text, and fetches the list that C4 was built with."""

import collections
import contextlib
import hashlib
import http.client
import os
import re
import urllib.request
from collections.abc import Iterable

from t5keras.errors import InputError
from t5keras.io import storage

# The English "List of Dirty, Naughty, Obscene, and Otherwise Bad Words" (CC BY 4.0), at the commit TFDS pins.
URL = (
    "https://raw.githubusercontent.com/LDNOOBW/List-of-Dirty-Naughty-Obscene-and-Otherwise-Bad-Words/"
    "25e679f03d96baa721cde20db9944649e8d0a844/en"
)
SHA256 = "a506cbcf8a31935b122299f3bb1d32be6db3d0ad498765d28f365dfc4f4d7b8c"

_WORD = re.compile(r"\w+")


class BadWords:
    """A list of words and phrases, matched whole and in any case.

    `BadWords(["ass"]).find("A first-class seat.")` is None. `whole=False` is for scripts without spaces.
    """

    def __init__(self, entries: Iterable[str], whole: bool = True) -> None:
        if isinstance(entries, str):
            raise InputError(f"The bad words must be a list of strings, not the string {entries!r:.80}.")
        self.entries = sorted({" ".join(entry.lower().split()) for entry in entries} - {""})
        self._whole = whole
        # One pattern of hundreds of entries is slow. So an entry is sought only if its first word is there.
        self._by_first_word: dict[str, list[str]] = collections.defaultdict(list)
        for entry in self.entries:
            first = _WORD.search(entry) if whole else None
            self._by_first_word[first[0] if first else ""].append(entry)

    def find(self, text: str) -> str | None:
        """Returns an entry that the text contains, or None."""
        text = text.lower()
        for first in sorted(self._by_first_word.keys() & {"", *_WORD.findall(text)}):
            for entry in self._by_first_word[first]:
                words = entry.split()
                if not all(word in text for word in words):
                    continue
                phrase = r"[^\S\n]+".join(map(re.escape, words))
                if re.search(rf"(?<!\w){phrase}(?!\w)" if self._whole else phrase, text):
                    return entry
        return None


def pinned_list() -> list[str]:
    """Returns the English list, from the cache or else by a download. Its checksum is tested either way."""
    cache = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "t5keras")
    path = os.path.join(cache, f"badwords-{SHA256[:12]}")
    data = storage.read_bytes(path) if storage.is_file(path) else b""
    if hashlib.sha256(data).hexdigest() != SHA256:
        data = _download()
        with contextlib.suppress(OSError):  # A read-only home costs only another download.
            storage.make_folder(cache)
            storage.write_bytes(path, data)
    return data.decode().splitlines()


def _download() -> bytes:
    remedy = "Give a list with --badwords FILE, or do without the rule with --skip bad_words."
    try:
        with urllib.request.urlopen(URL, timeout=20) as response:
            data: bytes = response.read(1 << 20)
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise InputError(f"The bad-word list could not be fetched from {URL} ({cause}). {remedy}") from error
    if hashlib.sha256(data).hexdigest() != SHA256:
        raise InputError(f"{URL} is not the pinned bad-word list: its checksum differs. {remedy}")
    return data
