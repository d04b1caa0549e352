"""Guards the output folder: one run at a time, no mixing of runs, and shards that appear only at the end."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import filelock

from t5keras.c4.inputs import InputFile, absolute
from t5keras.c4.job import CLEANED, STAGED, read_json, write_json
from t5keras.c4.layout import FORMAT_VERSION, REPORT, STATE, is_shard
from t5keras.c4.report import Report
from t5keras.c4.settings import flag
from t5keras.errors import InputError
from t5keras.io import storage

_ELSEWHERE = "Give another --output, or --overwrite to replace it."
_RUN_KEYS: dict[str, type] = {"settings": dict, "inputs": dict, "finished": bool}
_REPORT_KEYS: dict[str, type] = {
    **dict.fromkeys(["settings", "read", "removed", "kept", "splits", "samples"], dict),
    **dict.fromkeys(["files", "shards"], list),
}


class OutputFolder:
    def __init__(self, path: storage.Path) -> None:
        self.name = os.fspath(path)
        if not self.name or self.name.startswith("hf://"):
            raise InputError(f"--output must be a folder to write to, not {self.name!r}.")
        self.path = absolute(path)
        self._state = os.path.join(self.path, STATE)
        self._run_file = os.path.join(self._state, "run.json")
        self.work = os.path.join(self._state, "work")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        if not storage.is_file(self._run_file) and (found := self._results()):
            raise InputError(
                f"{self.name} holds {found[0]}, but no record that `t5keras c4` wrote it. "
                "Give another --output, or move that file away."
            )
        inner = (os.path.join(self.work, name) for name in (CLEANED, STAGED))
        for link in filter(os.path.islink, (self._state, self.work, *inner)):
            raise InputError(f"{link} is a link, and a run deletes what that folder holds. Remove the link.")
        try:
            storage.make_folder(self._state)
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"{self.name} cannot be written to: {cause}. Give another --output.") from error
        with contextlib.ExitStack() as stack:
            if not storage.is_remote(self.path):
                try:
                    stack.enter_context(filelock.FileLock(os.path.join(self._state, "lock"), timeout=0))
                except filelock.Timeout:
                    raise InputError(
                        f"Another run is writing to {self.name}. Wait for it, or give another --output."
                    ) from None
            yield

    def begin(self, recipe: dict[str, Any], files: Sequence[InputFile], overwrite: bool) -> Report | None:
        """Makes the folder ready for this run. If it has finished already, returns its report instead."""
        inputs = {file.path: dataclasses.asdict(file) for file in files}
        self._run = {
            "format_version": FORMAT_VERSION,
            "settings": recipe,
            "inputs": inputs,
            "finished": False,
        }
        if not overwrite and storage.is_file(self._run_file):
            earlier = self.read(self._run_file)
            if difference := _difference(earlier, self._run):
                kind = "a corpus" if earlier["finished"] else "an unfinished corpus"
                raise InputError(f"{self.name} holds {kind} made {difference}. {_ELSEWHERE}")
            if earlier["finished"] and REPORT in (results := self._results()):
                report = self.read(REPORT)
                if set(report["shards"]) <= set(results):
                    self._remove(self.work)
                    return report
        write_json(self._run_file, self._run)
        self._remove(os.path.join(self.work, STAGED))
        for name in (CLEANED, STAGED):
            storage.make_folder(os.path.join(self.work, name))
        return None

    def publish(self, report: Report) -> None:
        """The report goes first and comes last, so a folder that has one is whole."""
        for name in sorted(self._results(), key=lambda name: name != REPORT):
            storage.remove(os.path.join(self.path, name))
        for name in report["shards"]:
            storage.rename(os.path.join(self.work, STAGED, name), os.path.join(self.path, name))
        write_json(os.path.join(self.path, REPORT), report)
        write_json(self._run_file, {**self._run, "finished": True})
        self._remove(self.work)

    def read(self, name: str) -> dict[str, Any]:
        """Reads one of the folder's JSON files, if it is of this format."""
        path = os.path.join(self.path, name) if name != self._run_file else name
        if not storage.is_file(path):
            raise InputError(f"{self.name} has no {name}. Run `t5keras c4` on WET files to make the corpus.")
        try:
            values: dict[str, Any] = read_json(path)
            version = values["format_version"]
            keys = _RUN_KEYS if name == self._run_file else _REPORT_KEYS
            if version == FORMAT_VERSION and not all(isinstance(values[key], keys[key]) for key in keys):
                raise TypeError
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(f"{path} is damaged. {_ELSEWHERE}") from None
        if version != FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version!r}, and this t5keras has {FORMAT_VERSION}. "
                "Use the t5keras that wrote it, or start again with --overwrite."
            )
        return values

    def _results(self) -> list[str]:
        names = storage.list_folder(self.path) if storage.is_folder(self.path) else []
        return [name for name in names if is_shard(name) or name == REPORT]

    @staticmethod
    def _remove(folder: str) -> None:
        if storage.is_folder(folder):
            storage.remove(folder)


def _difference(earlier: dict[str, Any], now: dict[str, Any]) -> str | None:
    for name, value in now["settings"].items():
        if (before := earlier["settings"].get(name)) != value:
            if name in ("badwords", "domains", "urls"):
                return f"with another list for {flag(name)}"
            return f"with {flag(name)} {_shown(before)}, not {_shown(value)}"
    for path in sorted(earlier["inputs"].keys() | now["inputs"].keys()):
        before, value = earlier["inputs"].get(path), now["inputs"].get(path)
        if before is None:
            return f"without {path}"
        if value is None:
            return f"from {path}, which is not among the inputs"
        if before != value:
            return f"from {path}, which has been modified since"
    return None


def _shown(value: object) -> str:
    return ",".join(value) or "(none)" if isinstance(value, list) else str(value)
