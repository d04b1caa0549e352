"""The metrics that `--metric` names, for a user's own pairs of texts."""

from collections.abc import Callable, Sequence

from t5keras import metrics
from t5keras.errors import InputError, suggest

TextMetric = Callable[[Sequence[str], Sequence[str]], dict[str, float]]


def _single_spaced(texts: Sequence[str]) -> list[str]:
    """The tokenizer turns any run of white space into one space, so a model can write no other."""
    return [" ".join(text.split()) for text in texts]


@metrics.reports("exact_match")
def exact_match(targets: Sequence[str], predictions: Sequence[str]) -> dict[str, float]:
    """The share of outputs that equal their target, differences in white space aside."""
    return {"exact_match": metrics.accuracy(_single_spaced(targets), _single_spaced(predictions))["accuracy"]}


@metrics.reports("macro_f1")
def macro_f1(targets: Sequence[str], predictions: Sequence[str]) -> dict[str, float]:
    """The plain mean of each label's F1. The labels are the distinct targets; any other output is wrong."""
    targets = _single_spaced(targets)
    ids = {label: index for index, label in enumerate(dict.fromkeys(targets))}
    (value,) = metrics.mean_multiclass_f1(len(ids))(
        [ids[target] for target in targets], [ids.get(output, -1) for output in _single_spaced(predictions)]
    ).values()
    return {"macro_f1": value}


TEXT_METRICS: dict[str, TextMetric] = {
    "exact_match": exact_match,
    "macro_f1": macro_f1,
    "bleu": metrics.bleu,
    "rouge": metrics.rouge,
}


def text_metric(name: str) -> TextMetric:
    """Returns the metric of that name. `macro-F1` is `macro_f1`."""
    key = str(name).lower().replace("-", "_")
    if key not in TEXT_METRICS:
        raise InputError(
            f"{name!r} is no metric.{suggest(key, TEXT_METRICS)} There are: {', '.join(TEXT_METRICS)}."
        )
    return TEXT_METRICS[key]
