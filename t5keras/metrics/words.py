"""Finds the words of a text in any script, for the metrics that count them."""

import unicodedata
from collections.abc import Callable

import regex

# These scripts put no spaces between words, so each character counts as one, with its marks.
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")
_UNSPACED = "[[ー" + "".join(rf"\p{{Script={name}}}" for name in _SCRIPTS) + r"]&&[\p{L}\p{Nl}]]"
_CHARACTER = regex.compile(rf"{_UNSPACED}\p{{M}}*", regex.V1)
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}\p{Join_Control}]*|\p{Emoji_Presentation}")


def space_characters(text: str) -> str:
    """Puts spaces around each character of a script that has none. Any other text stays as it is."""
    return _CHARACTER.sub(r" \g<0> ", text)


class RougeTokenizer:
    """Splits as `rouge_score` does ASCII, in lower case and without punctuation.

    Args:
        ascii_tokenize: The library's own tokenizer, which may stem.
    """

    def __init__(self, ascii_tokenize: Callable[[str], list[str]]) -> None:
        self._ascii_tokenize = ascii_tokenize

    def tokenize(self, text: str) -> list[str]:
        words = _WORD.findall(space_characters(unicodedata.normalize("NFC", text.casefold())))
        return [
            token for word in words for token in (self._ascii_tokenize(word) if word.isascii() else [word])
        ]
