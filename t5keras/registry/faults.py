"""Turns what goes wrong inside a task's pipeline into one message that names the task."""

import contextlib
import re
from collections.abc import Iterator

import seqio
import tensorflow as tf

from t5keras.errors import InputError

_TENSORFLOW_NOISE = re.compile(
    r"\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*|Error in user-defined function.*?error:", re.S
)


@contextlib.contextmanager
def explained(task: seqio.Task, split: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, ValueError, TypeError, LookupError, AttributeError) as error:
        text = error.message if isinstance(error, tf.errors.OpError) else str(error)
        # A generator's exception, or one that AutoGraph caught, comes back inside a longer text.
        if ours := re.search(r"\bInputError: (.+)", text):
            raise InputError(ours[1]) from error
        if isinstance(error, InputError):
            raise
        raise InputError(f"Task {task.name!r}, split {split!r}: {_cause(error, text)}") from error


def _cause(error: Exception, text: str) -> str:
    if isinstance(error, tf.errors.OpError):
        return " ".join(_TENSORFLOW_NOISE.sub("", text.partition("Traceback")[0]).split())
    if "in user code:" in text:  # AutoGraph's own traceback, which ends in the type and the message.
        place = re.search(r'File "(.+?)", line (\d+)', text)
        cause = text.strip().splitlines()[-1].strip()
    else:
        place, cause = None, text if isinstance(error, ValueError) else f"{type(error).__name__}: {text}"
    cause = re.sub(r"^KeyError: (.+)", r"a step asks for the field \1, which the examples lack", cause)
    return f"{cause} (in {place[1]}, line {place[2]})" if place else cause
