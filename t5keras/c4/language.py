"""langdetect, seeded, with its inner loops made faster."""

import functools
import itertools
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
    """Loaded in sorted order: langdetect's own follows the file system, and with it the rounding."""
    factory = DetectorFactory()
    paths = [pathlib.Path(PROFILES_DIRECTORY, code) for code in languages()]
    factory.load_json_profile([path.read_text(encoding="utf-8") for path in paths])
    return factory


@functools.cache
def _known_ngrams() -> frozenset[str]:
    return frozenset(gram for gram in _profiles().word_lang_prob_map if " " not in (gram, gram[1:-1]))


@functools.cache
def _frequencies(ngram: str) -> np.ndarray:
    return np.array(_profiles().word_lang_prob_map[ngram])  # [languages]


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
        return list(filter(_known_ngrams().__contains__, itertools.chain.from_iterable(by_last_letter)))

    def _init_probability(self) -> np.ndarray:
        return np.array(super()._init_probability())

    def _update_lang_prob(self, prob: np.ndarray, word: str, alpha: float) -> None:
        prob *= _frequencies(word) + alpha / self.BASE_FREQ

    def _normalize_prob(self, prob: np.ndarray) -> float:
        prob /= np.add.reduce(prob)
        return float(prob[prob.argmax()])
