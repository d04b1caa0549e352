"""The metrics that `--metric` names, for a user's own pairs of texts."""

import re
import statistics
from collections.abc import Callable, Container, Sequence

from t5keras import metrics
from t5keras.errors import InputError, suggest

Targets = Sequence[str | Sequence[str]]  # Each is one right answer, or several.
TextMetric = Callable[[Targets, Sequence[str]], dict[str, float]]


def _laid_out(text: str) -> str:
    """Keeps line breaks and indentation. Other runs of white space become a space, or at an end nothing."""
    # One space before the text, as after a comma in a CSV, is no indentation.
    text = re.sub(r"\A(\s*\n| (?=\S))", "", text.rstrip())
    lines = [line.rstrip() for line in text.splitlines()]
    return "\n".join(line.removesuffix(line.lstrip()) + " ".join(line.split()) for line in lines)


def has_layout(targets: Targets) -> bool:
    """Whether any right answer has a line break or indentation that counts."""
    return any(
        _laid_out(text) != " ".join(text.split()) for texts in _answer_lists(targets) for text in texts
    )


def _read_as(output: str, answers: Container[str]) -> str:
    """Returns the output to compare with laid-out answers. Its layout counts only against theirs."""
    return laid_out if (laid_out := _laid_out(output)) in answers else " ".join(output.split())


def _matches(answer: str, output: str) -> bool:
    answer = _laid_out(answer)
    return _read_as(output, [answer]) == answer


def _answer_lists(targets: Targets) -> list[Sequence[str]]:
    return [[target] if isinstance(target, str) else target for target in targets]


def matched_answers(targets: Targets, predictions: Sequence[str]) -> list[str]:
    """Returns for each output the right answer that it equals, or else the first."""
    return [
        next((answer for answer in answers if _matches(answer, output)), answers[0])
        for answers, output in zip(_answer_lists(targets), predictions, strict=True)
    ]


@metrics.reports("exact_match")
def exact_match(targets: Targets, predictions: Sequence[str]) -> dict[str, float]:
    """The share of outputs that equal their target. Of white space, its line breaks and indentation count."""
    return {
        "exact_match": 100
        * statistics.fmean(map(_matches, matched_answers(targets, predictions), predictions))
    }


@metrics.reports("macro_f1")
def macro_f1(targets: Targets, predictions: Sequence[str]) -> dict[str, float]:
    """The plain mean of each label's F1. The labels are the distinct targets; any other output is wrong."""
    labels = list(map(_laid_out, matched_answers(targets, predictions)))
    ids = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    (value,) = metrics.mean_multiclass_f1(len(ids))(
        [ids[label] for label in labels], [ids.get(_read_as(output, ids), -1) for output in predictions]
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
