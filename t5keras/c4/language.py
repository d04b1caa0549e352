"""langdetect, seeded, with its inner loops made faster."""

import functools
import itertools
import json
import operator
import pathlib
import re

import numpy as np
from langdetect.detector import Detector
from langdetect.detector_factory import PROFILES_DIRECTORY, DetectorFactory
from langdetect.lang_detect_exception import LangDetectException
from langdetect.utils.ngram import NGram

_SPACES = re.compile("  +")
_LATIN = re.compile("[A-z]+")
_BELOW_OTHER_SCRIPTS = re.compile(r"[\0-\u02ff]+")


def languages() -> list[str]:
    """Returns the codes that langdetect knows, such as `en` and `zh-cn`."""
    return sorted(path.name for path in pathlib.Path(PROFILES_DIRECTORY).glob("[a-z]*"))


def detect_language(text: str, seed: int = 0) -> tuple[str, float]:
    """Returns the likeliest language and its probability, or `("unknown", 0.0)` for a text of no letters."""
    detector = _Detector(_profiles())
    detector.seed = seed
    detector.append(text)
    try:
        guesses = detector.get_probabilities()
    except LangDetectException:
        guesses = []
    return (guesses[0].lang, float(guesses[0].prob)) if guesses else ("unknown", 0.0)


@functools.cache
def _profiles() -> DetectorFactory:
    """langdetect's profiles, with an array for each n-gram.

    The languages are in sorted order: its own loader follows the file system, and so does its rounding.
    """
    factory = DetectorFactory()
    factory.langlist = languages()
    profiles = [json.loads(pathlib.Path(PROFILES_DIRECTORY, code).read_bytes()) for code in factory.langlist]
    ngrams = dict.fromkeys(ngram for profile in profiles for ngram in profile["freq"])
    rows = {ngram: row for row, ngram in enumerate(ngrams)}
    table = np.zeros((len(rows), len(profiles)))  # [n-grams, languages]
    for column, profile in enumerate(profiles):
        counts, totals = profile["freq"], profile["n_words"]
        table[[rows[n] for n in counts], column] = [count / totals[len(n) - 1] for n, count in counts.items()]
    # The detector never looks up a lone space, or three characters that span two words.
    factory.word_lang_prob_map = {n: table[row] for n, row in rows.items() if " " not in (n, n[1:-1])}
    return factory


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

    def cleaning_text(self) -> None:
        without_latin = _LATIN.sub("", self.text)
        if 2 * (len(self.text) - len(without_latin)) < len(_BELOW_OTHER_SCRIPTS.sub("", without_latin)):
            self.text = without_latin

    def _extract_ngrams(self) -> list[str]:
        text = _SPACES.sub(" ", " " + self.text.translate(_NORMALIZED))
        ones = text[1:]
        twos = list(map(operator.add, text, ones))
        threes = itertools.chain([""], map(operator.add, text, twos[1:]))
        upper = list(map(str.isupper, text))
        not_shouted = map(operator.not_, map(operator.and_, upper, upper[1:]))
        by_last_letter = itertools.compress(zip(ones, twos, threes, strict=False), not_shouted)
        return list(
            filter(self.word_lang_prob_map.__contains__, itertools.chain.from_iterable(by_last_letter))
        )

    def _init_probability(self) -> np.ndarray:
        return np.array(super()._init_probability())

    def _update_lang_prob(self, prob: np.ndarray, word: str, alpha: float) -> None:
        prob *= self.word_lang_prob_map[word] + alpha / self.BASE_FREQ

    def _normalize_prob(self, prob: np.ndarray) -> float:
        prob /= np.add.reduce(prob)
        return float(prob[prob.argmax()])
