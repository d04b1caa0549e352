"""Short ways to register the usual kinds of task."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import seqio

from t5keras.errors import InputError
from t5keras.metrics import accuracy, bleu
from t5keras.postprocessors import string_label_to_class_id
from t5keras.preprocessors import classify, translate
from t5keras.preprocessors.generation import translation_prefix
from t5keras.registry import add_task

__all__ = ["register_classification", "register_translation"]


def register_classification(
    name: str,
    *,
    source: seqio.DataSource,
    template: str,
    labels: Sequence[str],
    metrics: Sequence[Callable[..., Any]] = (accuracy,),
) -> seqio.Task:
    """Registers a task whose target is the name of a class.

    >>> register_classification(
    ...     "reviews", source=reviews, template="review text: {text}", labels=("negative", "positive")
    ... )

    Args:
        name: The name in `seqio.TaskRegistry`.
        source: Gives the template's fields, and `label`: one of `labels`, its index, or -1 for none.
        template: The inputs, with a `{field}` for each text.
        labels: The names of the classes, in order.
        metrics: They compare indices. An output that is no label has the index -1, and so is wrong.
    """
    if isinstance(labels, str) or len(labels) < 2 or len(set(labels)) < len(labels):
        raise InputError(f"{name}: the labels are {labels!r}. Give a sequence of two or more distinct names.")
    before_field = re.match(r"((?:[^{]|\{\{)*)\{(?!\{)", template)
    if before_field is None:
        raise InputError(f"{name}: the template {template!r} has no {{field}}. Add one, such as {{text}}.")
    return add_task(
        name,
        source=source,
        preprocessors=[functools.partial(classify, template=template, labels=tuple(labels))],
        postprocess_fn=functools.partial(string_label_to_class_id, label_classes=tuple(labels)),
        metric_fns=metrics,
        prefix=before_field[1].replace("{{", "{").replace("}}", "}").strip() or None,
    )


def register_translation(
    name: str,
    *,
    source: seqio.DataSource,
    languages: tuple[str, str],
    prefix: str | None = None,
    metrics: Sequence[Callable[..., Any]] = (bleu,),
) -> seqio.Task:
    """Registers a translation task.

    Args:
        name: The name in `seqio.TaskRegistry`.
        source: Gives a text under each language's code.
        languages: The codes to translate from and to, such as `("en", "de")`.
        prefix: By default like `translate English to German:`.
        metrics: They compare texts.
    """
    prefix = prefix or translation_prefix(*languages)
    step = functools.partial(
        translate, source_language=languages[0], target_language=languages[1], prefix=prefix
    )
    return add_task(name, source=source, preprocessors=[step], metric_fns=metrics, prefix=prefix)
