"""Translation and summarisation."""

from collections.abc import Mapping
from typing import Any

import seqio
import tensorflow as tf

from t5keras.errors import InputError

# The languages of WMT 2014 to 2019, and other widely used ones.
_LANGUAGES = {
    "ar": "Arabic",
    "cs": "Czech",
    "de": "German",
    "en": "English",
    "es": "Spanish",
    "et": "Estonian",
    "fi": "Finnish",
    "fr": "French",
    "gu": "Gujarati",
    "hi": "Hindi",
    "it": "Italian",
    "ja": "Japanese",
    "kk": "Kazakh",
    "ko": "Korean",
    "lt": "Lithuanian",
    "lv": "Latvian",
    "nl": "Dutch",
    "pl": "Polish",
    "pt": "Portuguese",
    "ro": "Romanian",
    "ru": "Russian",
    "sv": "Swedish",
    "tr": "Turkish",
    "zh": "Chinese",
}


def translation_prefix(source_language: str, target_language: str) -> str:
    """Returns `translate English to German:` for `en` and `de`. A region, as in `zh-cn`, is ignored."""
    names = []
    for code in (source_language, target_language):
        name = _LANGUAGES.get(code.replace("_", "-").partition("-")[0])
        if name is None:
            raise InputError(
                f"No name is known for the language {code!r}. Give `prefix`, as in "
                f"'translate English to Welsh:'. The known codes are {', '.join(_LANGUAGES)}."
            )
        names.append(name)
    return f"translate {names[0]} to {names[1]}:"


@seqio.map_over_dataset
def translate(
    example: Mapping[str, Any], source_language: str, target_language: str, prefix: str | None = None
) -> dict[str, Any]:
    """From `en` to `de`, `{"en": "Good.", "de": "Gut."}` gives `translate English to German: Good.`"""
    prefix = prefix or translation_prefix(source_language, target_language)
    inputs = tf.strings.join([prefix, example[source_language]], " ")
    return {"inputs": inputs, "targets": example[target_language]}


@seqio.map_over_dataset
def summarize(example: Mapping[str, Any], article_key: str, summary_key: str) -> dict[str, Any]:
    """Puts `summarize:` before the article. The summary is the target."""
    return {"inputs": "summarize: " + example[article_key], "targets": example[summary_key]}
