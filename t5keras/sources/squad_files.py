"""The layout of SQuAD's release."""

import json
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from t5keras.errors import InputError
from t5keras.sources.documents import Document
from t5keras.sources.example_codec import TEXT, TEXTS, faults_at
from t5keras.sources.line_file import LineFile
from t5keras.sources.release_source import ReleaseSource

_FEATURES = {
    **dict.fromkeys(["id", "title", "context", "question"], TEXT),
    "answers": {"text": TEXTS, "answer_start": tf.TensorSpec([None], tf.int32)},
}


def squad() -> ReleaseSource:
    """Returns SQuAD 1.1."""
    files = {"train": "squad/train-v1.1.json", "validation": "squad/dev-v1.1.json"}
    return ReleaseSource("squad/v1.1:3.0.0", files, Document(_FEATURES, _questions))


def _questions(path: str) -> Iterator[dict[str, Any]]:
    try:
        document = json.loads("\n".join(LineFile(path).lines()))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not JSON ({error.msg}: column {error.colno}). "
            "Copy or download the file again."
        ) from error
    for number, article in enumerate(document["data"], 1):
        with faults_at(f"{path}, article {number}"):
            for paragraph in article["paragraphs"]:
                for question in paragraph["qas"]:
                    answers = question["answers"]
                    if not answers:
                        raise InputError(
                            f"{path}, article {number}: question {question['id']} has no answer, as in "
                            "SQuAD 2.0. Use version 1.1."
                        )
                    yield {
                        **question,
                        "title": article.get("title", ""),
                        "context": paragraph["context"],
                        "answers": {key: [one[key] for one in answers] for key in ("text", "answer_start")},
                    }
