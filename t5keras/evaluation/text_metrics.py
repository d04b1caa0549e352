"""The metrics that `--metric` names, for a user's own pairs of texts."""

import statistics
from collections.abc import Callable, Sequence

from t5keras import metrics
from t5keras.errors import InputError, suggest

Targets = Sequence[str | Sequence[str]]  # Each is one right answer, or several.
TextMetric = Callable[[Targets, Sequence[str]], dict[str, float]]


def _single_spaced(texts: Sequence[str]) -> list[str]:
    """The tokenizer turns any run of white space into one space, so a model can write no other."""
    return [" ".join(text.split()) for text in texts]


def _answer_lists(targets: Targets) -> list[Sequence[str]]:
    return [[target] if isinstance(target, str) else target for target in targets]


def matched_answers(targets: Targets, predictions: Sequence[str]) -> list[str]:
    """Returns for each output the right answer that it equals, or else the first."""
    return [
        next((answer for answer in answers if answer.split() == output.split()), answers[0])
        for answers, output in zip(_answer_lists(targets), predictions, strict=True)
    ]


@metrics.reports("exact_match")
def exact_match(targets: Targets, predictions: Sequence[str]) -> dict[str, float]:
    """The share of outputs that equal their target, differences in white space aside."""
    answers = _single_spaced(matched_answers(targets, predictions))
    return {"exact_match": metrics.accuracy(answers, _single_spaced(predictions))["accuracy"]}


@metrics.reports("macro_f1")
def macro_f1(targets: Targets, predictions: Sequence[str]) -> dict[str, float]:
    """The plain mean of each label's F1. The labels are the distinct targets; any other output is wrong."""
    labels = _single_spaced(matched_answers(targets, predictions))
    ids = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    (value,) = metrics.mean_multiclass_f1(len(ids))(
        [ids[label] for label in labels], [ids.get(output, -1) for output in _single_spaced(predictions)]
    ).values()
    return {"macro_f1": value}


@metrics.reports("bleu")
def bleu(targets: Targets, predictions: Sequence[str]) -> dict[str, float]:
    """Several right answers are several references. A repeated one changes nothing, so repeats fill up."""
    lists = _answer_lists(targets)
    references = [[answers[at % len(answers)] for answers in lists] for at in range(max(map(len, lists)))]
    return metrics.bleu(references, predictions)


@metrics.reports("rouge1", "rouge2", "rougeLsum")
def rouge(targets: Targets, predictions: Sequence[str]) -> dict[str, float]:
    """Each output gets the best score of each kind that any of its right answers gives."""
    scores = [
        [metrics.rouge([answer], [output]) for answer in answers]
        for answers, output in zip(_answer_lists(targets), predictions, strict=True)
    ]
    return {key: statistics.fmean(max(s[key] for s in row) for row in scores) for key in scores[0][0]}


TEXT_METRICS: dict[str, TextMetric] = {
    "exact_match": exact_match,
    "macro_f1": macro_f1,
    "bleu": bleu,
    "rouge": rouge,
}


def text_metric(name: str) -> TextMetric:
    """Returns the metric of that name. `macro-F1` is `macro_f1`."""
    key = str(name).lower().replace("-", "_")
    if key not in TEXT_METRICS:
        raise InputError(
            f"{name!r} is no metric.{suggest(key, TEXT_METRICS)} There are: {', '.join(TEXT_METRICS)}."
        )
    return TEXT_METRICS[key]
