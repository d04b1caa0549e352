"""What a page's URL decides: whether a list admits the page, and which split it is in."""

import array
import contextlib
import re
import urllib.parse

import numpy as np

from t5keras.c4.duplicates import digest
from t5keras.c4.lists import read_entries
from t5keras.errors import InputError
from t5keras.io import storage

_SCHEME = re.compile(r"https?://(?:www\.)?")
_TRACKING = ("utm_", "ref", "feed")
_LONGEST_HOST = 254  # DNS's limit, with a last dot.
_DOMAIN = re.compile(r"(?:https?://)?(?:www\.|\*?\.)?([\w-]+(?:\.[\w-]+)*)\.?/?")


def normalize_url(url: str) -> str:
    """Takes off the scheme, `www.`, a tracking query and the last slash, so that URLs compare as in TFDS."""
    url = _SCHEME.sub("", url)
    for query in _TRACKING:
        url = url.partition(f"?{query}")[0]
    return url.rstrip("/")


def split_of(key: str, validation_fraction: float) -> str:
    """At 0.001, a page is for validation if the MD5 of its URL divides by 1,000. That is TFDS's split.

    A larger fraction only adds pages.
    """
    rest, thousandths = divmod(int.from_bytes(digest(normalize_url(key)), "big"), 1000)
    billionths = thousandths * 10**6 + rest % 10**6
    return "validation" if billionths < round(validation_fraction * 10**9) else "train"


def read_list(path: storage.Path, rule: str, encoding: str | None = None) -> np.ndarray:
    """Returns the sorted hashes of a list of `domains` or `urls`. Millions of entries take 8 bytes each."""
    hashes = array.array("Q")
    for number, entry in read_entries(path, f"--{rule}", encoding):
        if entry.startswith("#"):
            continue
        if rule == "urls" and re.match(r"(https?://)?[\w.-]+\.[\w-]+(:\d+)?([/?#][^\t]*)?\Z", entry):
            hashes.append(_hash(normalize_url(entry if "://" in entry else f"http://{entry}")))
        elif rule == "domains" and (domain := _DOMAIN.fullmatch(entry.lower())):
            hashes.append(_hash(_as_ascii(domain[1])))
        else:
            example = (
                "a URL, such as https://example.com/a" if rule == "urls" else "a domain, such as bbc.com"
            )
            raise InputError(f"{path}, line {number}: {entry!r:.80} is not {example}. Give one a line.")
    if not hashes:
        raise InputError(f"{path}, given as --{rule}, holds only comments. It needs one entry a line.")
    return np.unique(np.frombuffer(hashes, np.uint64))


def is_listed(url: str, rule: str, hashes: np.ndarray) -> bool:
    """A domain admits its subdomains too."""
    if rule == "urls":
        names = [normalize_url(url.rstrip(",;"))]  # A list loses these, as they end the cells of a sheet.
    else:
        try:
            host = urllib.parse.urlsplit(url if "://" in url else f"//{url}").hostname or ""
        except ValueError:
            return False
        if len(host) > _LONGEST_HOST:  # Each of its endings would be hashed.
            return False
        labels = _as_ascii(host.rstrip(".")).split(".")
        names = [".".join(labels[start:]) for start in range(len(labels))]
    wanted = np.array([_hash(name) for name in names], np.uint64)
    return bool((hashes.take(hashes.searchsorted(wanted), mode="clip") == wanted).any())


def _hash(name: str) -> int:
    return int.from_bytes(digest(name)[:8], "big")


def _as_ascii(domain: str) -> str:
    with contextlib.suppress(UnicodeError):
        return domain if domain.isascii() else domain.encode("idna").decode()
    return domain
