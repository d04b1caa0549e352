"""Decides whether a run may use a folder, and holds it for that run."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator
from typing import Any

import filelock

from t5keras import checkpoint_folders
from t5keras.errors import InputError
from t5keras.experiments import yaml_files
from t5keras.experiments.plan import Plan
from t5keras.experiments.schema import Runtime
from t5keras.hub import CONFIG_FILE
from t5keras.io import storage
from t5keras.presets.load import open_preset
from t5keras.presets.save import save_preset

PARAMS, METRICS, LOGS, BEST = "params.yaml", "metrics.jsonl", "logs", "best"
_DIGEST, _LOCK = ".examples.sha256", ".lock"
_RUN_PARTS = (checkpoint_folders.FOLDER, BEST, LOGS, "evaluation", METRICS)

# These may change when a run resumes: they change neither what a step does, nor what a score means.
_FREE = {
    *("model.decoding", "data.data_dir", "trainer.steps", "trainer.epochs"),
    *("trainer.checkpoint_every", "trainer.keep_checkpoints", "trainer.log_every"),
    *("evaluation.every", "evaluation.tasks", "evaluation.at_start"),
    *(f"runtime.{field.name}" for field in dataclasses.fields(Runtime) if field.name != "shard_sources"),
}


def check_model_folder(folder: str, plan: Plan, overwrite: bool) -> bool:
    """Returns whether the run resumes in `folder`, or raises an error if it may not use it.

    With `overwrite`, only this same run, unfinished, resumes. So a command that was stopped can be run again.
    """
    if not folder or folder.startswith("hf://"):
        raise InputError(f"--model-dir must be a folder to save to, not {folder!r}.")
    start = plan.experiment.model.preset
    if (
        plan.config.lora_rank
        and start
        and os.path.realpath(os.path.expanduser(start)) == os.path.realpath(folder)
    ):
        raise InputError(f"LoRA needs the model in {folder} to stay as it is. Give another --model-dir.")
    if not storage.is_remote(folder):
        check_writable(folder, "--model-dir")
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
    clash = next((name for name in names if name in (PARAMS, *_RUN_PARTS)), None)
    if clash and not has_run:
        raise InputError(f"{folder} has a {clash} of its own, which a run would replace. Move it away first.")
    has_checkpoint = bool(checkpoint_folders.steps(folder))
    if not has_model and not has_checkpoint:
        return False
    if overwrite and not (has_checkpoint and checkpoint_folders.is_unfinished(folder)):
        return False
    obstacle = _difference(folder, plan) if has_run and has_checkpoint else "already holds a model"
    if obstacle and not overwrite:
        raise InputError(
            f"{folder} {obstacle}. Give another --model-dir, or --overwrite to start anew there."
        )
    return obstacle is None


def _difference(folder: str, plan: Plan) -> str | None:
    try:
        old = _flat(yaml_files.load_experiment(os.path.join(folder, PARAMS)).to_dict())
    except InputError as error:
        return f"has a {PARAMS} that cannot be read ({str(error).rstrip('.')})"
    new = _flat(plan.experiment.to_dict())
    # These only say how to read a file, and the digest tells whether the same examples came of it.
    reading = (
        {"data.input_column", "data.target_column", "data.header", "data.encoding"} if plan.train else ()
    )
    for key in {**old, **new}:
        if old.get(key) != new.get(key) and key not in _FREE and key not in reading:
            return f"holds another experiment: its {key} is {old.get(key)!r}, not {new.get(key)!r}"
    if ("runtime.mesh" in old) != ("runtime.mesh" in new):
        return (
            f"was trained {'with' if 'runtime.mesh' in old else 'without'} runtime.mesh, whose optimizer "
            "state has a form of its own; to take just its weights, name it as model.preset"
        )
    digest = os.path.join(folder, _DIGEST)
    if plan.train and storage.is_file(digest) and storage.read_bytes(digest) != _digest(plan):
        return "was trained on other examples: the training or validation file has changed"
    if open_preset(str(checkpoint_folders.latest(folder))).tokenizer != plan.tokenizer.with_tokens(
        plan.new_tokens
    ):
        return "was trained with another vocabulary"
    return None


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


def begin(folder: str, plan: Plan, resumes: bool) -> None:
    """Writes the experiment down. An old run goes unless it resumes, but its model stays until the end."""
    if not resumes:
        latest = checkpoint_folders.latest(folder)
        if latest and checkpoint_folders.is_unfinished(folder):  # Its only weights are in that checkpoint.
            old = open_preset(latest)
            save_preset(folder, old.config, dict(old.tensors()), old.tokenizer, old.settings)
        for step in checkpoint_folders.steps(folder):
            storage.remove(os.path.join(checkpoint_folders.path_of(folder, step), checkpoint_folders.MARKER))
        for path in filter(storage.exists, (os.path.join(folder, name) for name in _RUN_PARTS)):
            storage.remove(path)
    storage.write_bytes(os.path.join(folder, PARAMS), yaml_files.dump(plan.experiment))
    storage.write_bytes(os.path.join(folder, checkpoint_folders.UNFINISHED), b"")
    if plan.train:
        storage.write_bytes(os.path.join(folder, _DIGEST), _digest(plan))


def finish(folder: str) -> None:
    storage.remove(os.path.join(folder, checkpoint_folders.UNFINISHED))


def _digest(plan: Plan) -> bytes:
    return hashlib.sha256(json.dumps([plan.train, plan.validation]).encode()).hexdigest().encode()


def _flat(values: dict[str, Any]) -> dict[str, Any]:
    sections = {name: part for name, part in values.items() if isinstance(part, dict)}
    return {f"{name}.{key}": value for name, part in sections.items() for key, value in part.items()}


def check_writable(folder: str, flag: str) -> None:
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        raise InputError(f"Cannot save to {folder}: {nearest} is not a folder. Give another {flag}.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot save to {folder}: {nearest} is read-only. Give another {flag}.")


def _is_t5(folder: str) -> bool:
    try:
        open_preset(folder)
    except InputError:
        return False
    return True
