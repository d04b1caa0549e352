"""The layout of GLUE's release."""

from t5keras.errors import InputError, suggest
from t5keras.sources.release_source import ReleaseSource
from t5keras.sources.tsv import Tsv


def _splits(folder: str) -> dict[str, str]:
    return {"train": f"{folder}/train", "validation": f"{folder}/dev", "test": f"{folder}/test"}


def _mnli_splits(kind: str, suffix: str = "") -> dict[str, str]:
    return {f"validation{suffix}": f"MNLI/dev_{kind}", f"test{suffix}": f"MNLI/test_{kind}"}


_SENTENCE = {"sentence": "sentence"}
_PAIR = {"sentence1": "sentence1", "sentence2": "sentence2"}
_ENTAILMENT = ("entailment", "not_entailment")
_MNLI = Tsv(
    {"premise": "sentence1", "hypothesis": "sentence2"},
    "gold_label",
    ("entailment", "neutral", "contradiction"),
)
_MNLI_SPLITS = {
    "train": "MNLI/train",
    **_mnli_splits("matched", "_matched"),
    **_mnli_splits("mismatched", "_mismatched"),
}
_LAYOUTS = {
    "cola": (_splits("CoLA"), Tsv(_SENTENCE, headerless=("source", "label", "mark", "sentence"))),
    "sst2": (_splits("SST-2"), Tsv(_SENTENCE)),
    "mrpc": (_splits("MRPC"), Tsv({"sentence1": "#1 String", "sentence2": "#2 String"}, "Quality")),
    # TFDS drops the QQP rows that lack fields.
    "qqp": (
        _splits("QQP"),
        Tsv({"question1": "question1", "question2": "question2"}, "is_duplicate", skip_short_rows=True),
    ),
    "stsb": (_splits("STS-B"), Tsv(_PAIR, "score", labels=None)),
    "mnli": (_MNLI_SPLITS, _MNLI),
    "mnli_matched": (_mnli_splits("matched"), _MNLI),
    "mnli_mismatched": (_mnli_splits("mismatched"), _MNLI),
    "qnli": (_splits("QNLI"), Tsv({"question": "question", **_SENTENCE}, labels=_ENTAILMENT)),
    "rte": (_splits("RTE"), Tsv(_PAIR, labels=_ENTAILMENT)),
    "wnli": (_splits("WNLI"), Tsv(_PAIR)),
    "ax": ({"test": "diagnostic/diagnostic"}, _MNLI),
}


def glue(name: str) -> ReleaseSource:
    """Returns a GLUE data set by its name in TFDS, such as `cola` or `mnli_matched`."""
    if name not in _LAYOUTS:
        raise InputError(f"GLUE has no {name!r}.{suggest(name, _LAYOUTS)} It has: {', '.join(_LAYOUTS)}.")
    stems, tsv = _LAYOUTS[name]
    return ReleaseSource(f"glue/{name}:2.0.0", {split: f"glue/{s}.tsv" for split, s in stems.items()}, tsv)
