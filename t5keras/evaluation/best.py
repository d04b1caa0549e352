"""Keeps each task's best model on disk, from one run to the next."""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Iterable

from t5keras.errors import InputError
from t5keras.io import storage
from t5keras.io.json_files import read_versioned, write_json
from t5keras.io.output_folder import PRIVATE, Kind, OutputFolder
from t5keras.presets.folder import is_preset_file, preset_folder

FOLDER = "best"
RECORD_FILE = "best.json"
OF_A_FILE = "validation"  # Stands in for a task's name, for a run's validation file.

_FORMAT_VERSION = 2
# Format 1 has these on another scale, unless the task is one of the paper's.
_RESCALED = re.compile(r"val_.*|.*(rouge|bleu).*|em")
_AS_IN_PAPER = re.compile(r"cnn_dailymail_v002|squad_v010_allanswers|super_glue_record_v102|wmt\w+_v003")


@dataclasses.dataclass(frozen=True)
class Best:
    """When a task did best, how well, and on how many examples of which split."""

    step: int
    score: float
    metrics: dict[str, float]
    split: str | None
    examples: int
    format_version: int = _FORMAT_VERSION

    @property
    def merit(self) -> tuple[float, float]:
        """A validation file's loss decides ties, as when no output matches."""
        return self.score, -self.metrics.get("val_loss", 0.0)


class BestModels:
    """The presets in `<folder>/best/<task>/`, each with a `best.json`. Without a folder, just the records."""

    def __init__(self, folder: str | None) -> None:
        self.records: dict[str, Best] = {}
        self._folder = folder

    def restore(
        self, task: str, split: str | None, examples: int, rescore: Callable[[str, int], Best]
    ) -> None:
        """Takes up an earlier run's record of a task.

        If it is of other examples, or on an earlier format's scale, `rescore` is given its folder and step.
        """
        if self._folder is None:
            return
        check_free(folder := best_folder(self._folder, task))
        if (best := read_record(self._folder, task)) is None:
            return
        is_outdated = best.format_version == 1 and is_rescaled(task, best.metrics)
        if is_outdated or (best.split, best.examples) != (split, examples):
            best = rescore(folder.path, best.step)
            write_json(os.path.join(folder.path, RECORD_FILE), dataclasses.asdict(best))
        self.records[task] = best

    def offer(self, task: str, best: Best, save: Callable[[str], None]) -> None:
        """Calls `save` with a folder if `best` beats the task's record. On a tie the earlier one stays."""
        if math.isnan(best.score) or (task in self.records and best.merit <= self.records[task].merit):
            return
        if self._folder is not None:
            with best_folder(self._folder, task).replacing() as staging:
                save(staging)
                write_json(os.path.join(staging, RECORD_FILE), dataclasses.asdict(best))
        self.records[task] = best


def is_rescaled(task: str, metrics: Iterable[str]) -> bool:
    """Whether format 1 computed any of these metrics differently."""
    return not _AS_IN_PAPER.fullmatch(task) and any(map(_RESCALED.fullmatch, metrics))


def best_folder(
    folder: str, task: str, option: str = "folder", reads: list[str] | None = None
) -> OutputFolder:
    return OutputFolder(os.path.join(folder, FOLDER, task), _BEST, option, reads or ())


def check_free(folder: OutputFolder) -> None:
    """Raises an error now, and not after training, if a model that is no best of ours lies in the way."""
    names = storage.list_folder(folder.path) if storage.is_folder(folder.path) else []
    folder.check((name for name in names if is_preset_file(name) or name == RECORD_FILE), replace=True)


def read_record(folder: str, task: str) -> Best | None:
    path = os.path.join(folder, FOLDER, task, RECORD_FILE)
    if not storage.is_file(path):
        return None
    values = read_versioned(path, _FORMAT_VERSION)
    try:
        best = Best(**values)
        metrics = {name: float(value) for name, value in best.metrics.items()}
        return dataclasses.replace(best, step=int(best.step), score=float(best.score), metrics=metrics)
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}. Delete it to choose the best anew.") from error


def _recognize(folder: str) -> list[str]:
    """In format 1 of a run, a file's best has no record. A preset with a list of its own is the user's."""
    preset = preset_folder(folder)
    if storage.is_file(os.path.join(folder, RECORD_FILE)) and (names := preset.files()):
        return [*names, RECORD_FILE, f"{PRIVATE}/preset.json"]
    return preset.files() if os.path.basename(folder) == OF_A_FILE and not preset.has_list else []


_BEST = Kind("best", _recognize, marker=RECORD_FILE)
