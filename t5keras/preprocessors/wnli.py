"""Recovers the Winograd schema from a WNLI pair, as the paper's Appendix B describes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import seqio
import tensorflow as tf

from t5keras.preprocessors.classes import indices

_PRONOUNS = frozenset({"he", "her", "him", "his", "it", "she", "their", "them", "they"})
_ARTICLES = ("a", "an", "the")
_MARK = re.compile(r"[.,?!]$")


@seqio.map_over_dataset
def wnli_simple(example: Mapping[str, Any], label: str = "wsc:") -> dict[str, Any]:
    """Casts WNLI in the form of `wsc_simple`, for evaluation.

    The premise `The cup hit the tile. It broke.` and the hypothesis `The cup broke.` give the inputs
    `wsc: The cup hit the tile. *It* broke.` and the targets `The cup`.
    """
    premise, hypothesis = example["sentence1"], example["sentence2"]
    text, candidate = tf.numpy_function(
        lambda *pair: tuple(part.encode() for part in _schema(pair[0].decode(), pair[1].decode())),
        [premise, hypothesis],
        [tf.string, tf.string],
        stateful=False,
    )
    kept = {
        "premise": premise,
        "hypothesis": hypothesis,
        "label": example.get("label", 0),
        **indices(example),
    }
    return {"inputs": f"{label} " + tf.reshape(text, []), "targets": tf.reshape(candidate, []), **kept}


def _schema(premise: str, hypothesis: str) -> tuple[str, str]:
    """Returns the premise with a pronoun starred, and the words that stand for it in the hypothesis."""
    words = premise.split(" ")
    places = [place for place, word in enumerate(words) if _plain(word)]
    plain = [_plain(words[place]) for place in places]
    claim = [word for word in map(_plain, hypothesis.split(" ")) if word]
    contexts = {
        at: (_shared(plain[:at][::-1], claim[::-1])[::-1], _shared(plain[at + 1 :], claim))
        for at, word in enumerate(plain)
        if word in _PRONOUNS
    }
    if not contexts:
        return premise, ""
    best = max(contexts, key=lambda at: sum(map(len, contexts[at])))
    pronoun = words[places[best]]
    words[places[best]] = f"*{pronoun[:-1]}* {pronoun[-1]}" if _MARK.search(pronoun) else f"*{pronoun}*"
    return " ".join(words), _as_written(_between(*contexts[best], claim), hypothesis)


def _plain(word: str) -> str:
    return _MARK.sub("", word.lower())


def _shared(words: list[str], claim: Sequence[str]) -> list[str]:
    """Returns the longest start of `words` that the claim's text contains."""
    text, count = " ".join(claim), 0
    while count < len(words) and " ".join(words[: count + 1]) in text:
        count += 1
    return words[:count]


def _between(before: list[str], after: list[str], claim: Sequence[str]) -> list[str]:
    """Returns the claim's words between a pronoun's two contexts, or else beside one of them."""
    if not before and not after:
        return []
    for left, right in ((before, after), ([], after), (before, [])):
        pattern = " ".join([*map(re.escape, left), "(.+)", *map(re.escape, right)])
        if match := re.search(pattern, " ".join(claim)):
            words = match[1].split(" ")
            # A match that reaches back too far is cut at an article.
            return words[max((words.index(word) for word in _ARTICLES if word in words), default=0) :]
    return []


def _as_written(words: Sequence[str], hypothesis: str) -> str:
    """Restores the hypothesis's case and commas. No target of WSC is a possessive."""
    match = re.search("[.,?!]? ".join(map(re.escape, words)), hypothesis, re.IGNORECASE)
    return re.sub("'s?$", "", match[0] if match else " ".join(words))
