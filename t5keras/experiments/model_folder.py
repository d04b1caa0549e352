"""Decides whether a run may use a folder, and holds it for that run."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import filelock

from t5keras import checkpoint_folders, storage
from t5keras.errors import InputError
from t5keras.experiments import yaml_files
from t5keras.experiments.plan import Plan
from t5keras.hub import CONFIG_FILE
from t5keras.presets.load import open_preset

PARAMS, METRICS, LOGS, BEST = "params.yaml", "metrics.jsonl", "logs", "best"
_DIGEST, _LOCK = ".examples.sha256", ".lock"

# These may change when a run resumes: they do not change what a step does to the weights.
_FREE = ("evaluation.", "model.decoding", "data.data_dir", "data.validation", "trainer.recompute")
_FREE_TRAINER = ("steps", "epochs", "checkpoint_every", "keep_checkpoints", "log_every")
_OTHER_WAY = "Give another --model-dir, or --overwrite to start anew there."


def check_model_folder(folder: str, plan: Plan, overwrite: bool) -> None:
    """Raises an error unless `folder` is new, holds this run, or may be replaced. It writes nothing."""
    if not folder or folder.startswith("hf://"):
        raise InputError(f"--model-dir must be a folder to save to, not {folder!r}.")
    if not storage.is_remote(folder):
        _check_writable(folder)
    # Hidden files are what a file browser, or a save that was killed, leaves in an empty folder.
    names = storage.list_folder(folder) if storage.exists(folder) else []
    names = [name for name in names if not name.startswith(".")]
    has_model = CONFIG_FILE in names and _is_t5(folder)
    has_run = PARAMS in names and storage.read_bytes(os.path.join(folder, PARAMS)).startswith(
        b"format_version"
    )
    if names and not has_model and not has_run:
        raise InputError(
            f"{folder} holds other files, such as {names[0]}, and no T5 model. "
            "Give --model-dir a new or empty folder."
        )
    if overwrite or not (has_model or checkpoint_folders.steps(folder)):
        return
    if not has_run:
        raise InputError(f"{folder} already holds a model. {_OTHER_WAY}")
    old, new = (
        _flat(yaml_files.load_experiment(os.path.join(folder, PARAMS)).to_dict()),
        _flat(plan.experiment.to_dict()),
    )
    key = next((key for key in {**old, **new} if old.get(key) != new.get(key) and not _is_free(key)), None)
    if key is not None:
        raise InputError(
            f"{folder} holds another experiment: its {key} is {old.get(key)!r}, not {new.get(key)!r}. "
            f"{_OTHER_WAY}"
        )
    digest = os.path.join(folder, _DIGEST)
    if plan.train and storage.is_file(digest) and storage.read_bytes(digest) != plan.train.digest():
        raise InputError(
            f"{plan.experiment.data.train} has changed since {folder} was trained on it. {_OTHER_WAY}"
        )
    if not checkpoint_folders.steps(folder):
        raise InputError(f"{folder} holds a model, but no checkpoint to go on from. {_OTHER_WAY}")


@contextlib.contextmanager
def hold(folder: str) -> Iterator[None]:
    """Keeps other runs out of a local folder. The lock ends with the process, however that ends."""
    storage.make_folder(folder)
    with contextlib.ExitStack() as stack:
        if not storage.is_remote(folder):
            try:
                stack.enter_context(filelock.FileLock(os.path.join(folder, _LOCK), timeout=0))
            except filelock.Timeout:
                raise InputError(
                    f"Another run is using {folder}. Stop it, or give another --model-dir."
                ) from None
        yield


def begin(folder: str, plan: Plan, overwrite: bool) -> None:
    """Writes the experiment down. With `overwrite` an old run goes, but its model stays for now."""
    if overwrite or not checkpoint_folders.steps(folder):
        markers = [
            os.path.join(checkpoint_folders.path_of(folder, step), checkpoint_folders.MARKER)
            for step in checkpoint_folders.steps(folder)
        ]
        parts = [
            os.path.join(folder, name)
            for name in (checkpoint_folders.FOLDER, BEST, LOGS, "evaluation", METRICS)
        ]
        had_run = storage.is_file(os.path.join(folder, PARAMS))  # If not, such names are the user's own.
        for path in filter(storage.exists, markers + parts if had_run else []):
            storage.remove(path)
    storage.write_bytes(os.path.join(folder, PARAMS), yaml_files.dump(plan.experiment))
    if plan.train:
        storage.write_bytes(os.path.join(folder, _DIGEST), plan.train.digest())


def _is_free(key: str) -> bool:
    free = key.startswith(_FREE) or key.removeprefix("trainer.") in _FREE_TRAINER
    return free and key != "data.validation_fraction"


def _flat(values: dict[str, Any]) -> dict[str, Any]:
    sections = {name: part for name, part in values.items() if isinstance(part, dict)}
    return {f"{name}.{key}": value for name, part in sections.items() for key, value in part.items()}


def _check_writable(folder: str) -> None:
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        raise InputError(f"Cannot save to {folder}: {nearest} is not a folder. Give another --model-dir.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot save to {folder}: {nearest} is read-only. Give another --model-dir.")


def _is_t5(folder: str) -> bool:
    try:
        open_preset(folder)
    except InputError:
        return False
    return True
