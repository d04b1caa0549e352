"""Finds tasks and mixtures by name."""

from typing import TypeAlias

import seqio

from t5keras.errors import InputError, suggest
from t5keras.registry import loading

Provider: TypeAlias = "seqio.Task | seqio.Mixture"


def task_names() -> list[str]:
    """Returns the names of all tasks and mixtures, sorted."""
    loading.load_tasks()
    return _registered()


def find(task: "str | Provider") -> Provider:
    """Returns the task or mixture of a name, as it was registered. A task or a mixture passes through."""
    if isinstance(task, seqio.Task | seqio.Mixture):
        return task
    if not isinstance(task, str):
        raise InputError(f"Expected a seqio task, a mixture or the name of one, not {task!r:.60}.")
    is_registered = task in seqio.TaskRegistry.names() or task in seqio.MixtureRegistry.names()
    if not is_registered and task not in task_names():
        raise InputError(
            f"There is no task or mixture {task!r}.{_nearest(task)} `t5keras tasks` lists them. "
            "For your own, name the module that registers it with --import, or import it."
        )
    return seqio.get_mixture_or_task(task)


def _registered() -> list[str]:
    return sorted({*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()})


def _nearest(name: str) -> str:
    # "cola" is far from "glue_cola_v002" letter by letter, and is still what people type.
    holders = [known for known in _registered() if f"_{name.lower()}_" in f"_{known}_"]
    versions = [known for known in holders if known.startswith(f"{name.lower()}_v")]
    nearest = versions[:2] or sorted(holders, key=len)[:1]
    return f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else suggest(name, _registered())
