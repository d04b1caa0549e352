"""langdetect, seeded, with its inner loops made faster."""

import functools
import json
import pathlib
import re

import numpy as np
from langdetect.detector import Detector
from langdetect.detector_factory import PROFILES_DIRECTORY, DetectorFactory
from langdetect.lang_detect_exception import LangDetectException
from langdetect.utils.ngram import NGram

_CODE_BITS = 21  # An n-gram's key is its code points side by side.
_SPACES = re.compile("  +")
_LATIN = re.compile("[A-z]+")
_BELOW_OTHER_SCRIPTS = re.compile(r"[\0-\u02ff]+")


@functools.cache
def languages() -> tuple[str, ...]:
    """Returns the codes that langdetect knows, such as `en` and `zh-cn`."""
    return tuple(sorted(path.name for path in pathlib.Path(PROFILES_DIRECTORY).glob("[a-z]*")))


def detect_language(text: str, seed: int = 0) -> tuple[str, float]:
    """Returns the likeliest language and its probability, or `("unknown", 0.0)` for a text of no letters."""
    factory = DetectorFactory()
    factory.langlist, factory.seed = list(languages()), seed
    detector = _Detector(factory)
    detector.append(text)
    try:
        guesses = detector.get_probabilities()
    except LangDetectException:
        guesses = []
    return (guesses[0].lang, float(guesses[0].prob)) if guesses else ("unknown", 0.0)


@functools.cache
def _profiles() -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted keys of langdetect's n-grams, and their frequencies: [n-grams, languages].

    The languages are in sorted order: its own loader follows the file system, and so does its rounding.
    """
    profiles = [json.loads(pathlib.Path(PROFILES_DIRECTORY, code).read_bytes()) for code in languages()]
    found = {ngram for profile in profiles for ngram in profile["freq"]}
    ngrams = sorted((ngram for ngram in found if " " not in (ngram, ngram[1:-1])), key=lambda n: (len(n), n))
    rows = {ngram: row for row, ngram in enumerate(ngrams)}  # None is a lone space, or spans two words.
    table = np.zeros((len(rows), len(profiles)))
    for column, profile in enumerate(profiles):
        counts, totals = {n: count for n, count in profile["freq"].items() if n in rows}, profile["n_words"]
        table[[rows[n] for n in counts], column] = [count / totals[len(n) - 1] for n, count in counts.items()]
    codes = _codes("".join(ngram.rjust(3, "\0") for ngram in ngrams)).reshape(-1, 3).astype(np.int64)
    return codes[:, 0] << 2 * _CODE_BITS | codes[:, 1] << _CODE_BITS | codes[:, 2], table


def _codes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


class _Normalized(dict[int, str]):
    """A table for `str.translate` that asks langdetect once for each character."""

    def __missing__(self, code: int) -> str:
        self[code] = NGram.normalize(chr(code))
        return self[code]


_NORMALIZED = _Normalized()


class _Detector(Detector):
    """langdetect 1.0.9 spends most of its time in Python loops over characters and over languages.

    These do the same without the loops. The profiles, the sampling and the trials are its own.
    """

    text: str

    def append(self, text: str) -> None:
        text = self.URL_RE.sub(" ", text)
        text = NGram.normalize_vi(self.MAIL_RE.sub(" ", text) if "@" in text else text)
        self.text += _SPACES.sub(" ", text[: self.max_text_length])

    def cleaning_text(self) -> None:
        without_latin = _LATIN.sub("", self.text)
        if 2 * (len(self.text) - len(without_latin)) < len(_BELOW_OTHER_SCRIPTS.sub("", without_latin)):
            self.text = without_latin

    def _extract_ngrams(self) -> list[int]:
        """Returns rows of the profiles. No n-gram ends in the second of two capitals."""
        codes = _codes("  " + _SPACES.sub(" ", self.text.translate(_NORMALIZED)).lstrip(" "))
        upper, codes = np.char.isupper(codes.view("<U1")), codes.astype(np.int64)
        twos = codes[1:-1] << _CODE_BITS | codes[2:]
        keys = np.stack([codes[2:], twos, codes[:-2] << 2 * _CODE_BITS | twos], axis=1)  # [characters, 3]
        keys, known = keys[~(upper[1:-1] & upper[2:])].ravel(), _profiles()[0]
        rows = known.searchsorted(keys)
        return list(rows[known.take(rows, mode="clip") == keys].tolist())

    def _init_probability(self) -> np.ndarray:
        return np.array(super()._init_probability())

    def _update_lang_prob(self, prob: np.ndarray, row: int, alpha: float) -> None:
        prob *= _profiles()[1][row] + alpha / self.BASE_FREQ

    def _normalize_prob(self, prob: np.ndarray) -> float:
        prob /= np.add.reduce(prob)
        return float(prob[prob.argmax()])
