"""Writes predictions in the formats that the GLUE and SuperGLUE leaderboards take."""

import collections
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from t5keras.errors import DataWarning, InputError
from t5keras.evaluation.results import Prediction, Result
from t5keras.io import storage
from t5keras.io.output_folder import Kind, OutputFolder

# Any program's files for a leaderboard look alike, so only those on our list are known to be ours.
_SUBMISSION = Kind("submission", recognize=lambda folder: ())


class Form(NamedTuple):
    """A task's file, the way it spells each class if the task has classes, and the field that numbers it."""

    file: str
    labels: Sequence[str | int] = ()
    numbered_by: str = "idx"


_BITS = (0, 1)
_ENTAILMENT = ("entailment", "not_entailment")
_MNLI = ("entailment", "neutral", "contradiction")
_MULTIRC = Form("MultiRC.jsonl", _BITS, "idx/answer")
_STSB = Form("STS-B.tsv")

FORMS = {
    "glue_cola_v002": Form("CoLA.tsv", _BITS),
    "glue_sst2_v002": Form("SST-2.tsv", _BITS),
    "glue_mrpc_v002": Form("MRPC.tsv", _BITS),
    "glue_stsb_v002": _STSB,
    "glue_qqp_v002": Form("QQP.tsv", _BITS),
    "glue_mnli_matched_v002": Form("MNLI-m.tsv", _MNLI),
    "glue_mnli_mismatched_v002": Form("MNLI-mm.tsv", _MNLI),
    "glue_qnli_v002": Form("QNLI.tsv", _ENTAILMENT),
    "glue_rte_v002": Form("RTE.tsv", _ENTAILMENT),
    "glue_wnli_v002_simple_eval": Form("WNLI.tsv", _BITS),
    "glue_ax_v002": Form("AX.tsv", _MNLI),
    "super_glue_boolq_v102": Form("BoolQ.jsonl", ("false", "true")),
    "super_glue_cb_v102": Form("CB.jsonl", ("entailment", "contradiction", "neutral")),
    "super_glue_copa_v102": Form("COPA.jsonl", _BITS),
    "super_glue_multirc_v102": _MULTIRC,
    "super_glue_record_v102": Form("ReCoRD.jsonl", numbered_by="idx/query"),
    "super_glue_rte_v102": Form("RTE.jsonl", _ENTAILMENT),
    "super_glue_wic_v102": Form("WiC.jsonl", ("false", "true")),
    "super_glue_wsc_v102_simple_eval": Form("WSC.jsonl", ("False", "True")),
    "super_glue_axb_v102": Form("AX-b.jsonl", _ENTAILMENT),
    "super_glue_axg_v102": Form("AX-g.jsonl", _ENTAILMENT),
}


def check_submission(folder: storage.Path, names: Iterable[str], reads: Iterable[str] = ()) -> list[str]:
    """Returns the paths of these tasks' files. Raises an error if there are none, or one is not ours."""
    names = list(names)
    if not FORMS.keys() & names:
        raise InputError(
            f"The GLUE and SuperGLUE leaderboards have no file for {', '.join(names)}. "
            f"Write plain predictions instead, or name one of {', '.join(FORMS)}."
        )
    output = OutputFolder(folder, _SUBMISSION, "--submission", reads)
    files = [FORMS[name].file for name in names if name in FORMS]
    output.check(files)
    return [os.path.join(output.path, file) for file in files]


def write_submission(folder: storage.Path, results: Mapping[str, Result]) -> list[str]:
    """Writes a file for each GLUE and SuperGLUE task among `results`, and returns the paths.

    The leaderboards refuse a file with an output that is no label, so it is written as class 0, with a
    warning. Other files in `folder` stay, so that each task can come from its own checkpoint.
    """
    paths = check_submission(folder, results)
    for name in [name for name in results if name in FORMS]:
        form, examples = FORMS[name], results[name].examples
        text = "".join(f"{line}\n" for line in _lines(form, examples, _labels(form, examples)))
        OutputFolder(folder, _SUBMISSION, "--submission").write(form.file, text.encode())
    for path in paths:  # Version 0.1 wrote through a hidden file beside each, which a kill left behind.
        for leftover in storage.unfinished_replacements(path):
            storage.remove(leftover)
    return paths


def missing_tasks(folder: storage.Path) -> list[str]:
    """Returns the tasks whose files are not yet in `folder`, for each leaderboard that it has a file of."""
    present = {form.file for form in FORMS.values()}.intersection(storage.list_folder(folder))
    kinds = tuple({os.path.splitext(file)[1] for file in present})
    return [name for name, form in FORMS.items() if form.file.endswith(kinds) and form.file not in present]


def _labels(form: Form, examples: Sequence[Prediction]) -> list[Any]:
    answers = [e.answer["value"] if isinstance(e.answer, Mapping) else e.answer for e in examples]
    labels: list[Any]
    if form.labels:
        invalid = sum(answer not in range(len(form.labels)) for answer in answers)
        labels = [form.labels[answer if answer in range(len(form.labels)) else 0] for answer in answers]
        remedy = f"are no label, and were written as {form.labels[0]}"
    elif form is _STSB:
        invalid = sum(not 0 <= answer <= 5 for answer in answers)
        labels = [min(max(answer, 0.0), 5.0) for answer in answers]
        remedy = "are no number from 0 to 5, and were written as one of those two"
    else:
        return answers
    if invalid:
        warnings.warn(f"{form.file}: {invalid:,} of {len(answers):,} outputs {remedy}.", DataWarning, 3)
    return labels


def _lines(form: Form, examples: Sequence[Prediction], labels: Sequence[Any]) -> Iterator[str]:
    if form is _MULTIRC:
        yield from _passages(examples, labels)
        return
    # TFDS shuffles the examples, and ReCoRD repeats a query for each of its answers.
    rows = sorted(
        {int(e.fields[form.numbered_by]): label for e, label in zip(examples, labels, strict=True)}.items()
    )
    if len(rows) < len(examples) and form.numbered_by == "idx":
        raise InputError(
            f"{form.file}: {len(examples) - len(rows):,} example(s) share their idx with another. "
            "The task's file has been changed: download it again."
        )
    if form.file.endswith(".tsv"):
        yield "index\tprediction"
        yield from (f"{index}\t{label}" for index, label in rows)
    else:
        yield from (json.dumps({"idx": index, "label": label}) for index, label in rows)


def _passages(examples: Sequence[Prediction], labels: Sequence[Any]) -> Iterator[str]:
    """MultiRC's file nests answers in questions, and has a line for each passage."""
    places = [
        [int(e.fields[f"idx/{level}"]) for level in ("paragraph", "question", "answer")] for e in examples
    ]
    passages: dict[int, dict[int, list]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for (passage, question, answer), label in sorted(zip(places, labels, strict=True)):
        passages[passage][question].append({"idx": answer, "label": label})
    for passage, questions in passages.items():
        nested = [{"idx": question, "answers": answers} for question, answers in questions.items()]
        yield json.dumps({"idx": passage, "passage": {"questions": nested}})
