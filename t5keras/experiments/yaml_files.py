"""Reads experiment files, with what they extend and what `--set` changes."""

import os
import pathlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from t5keras import storage
from t5keras.data.files import read_lines
from t5keras.errors import InputError, suggest
from t5keras.experiments.parsing import parse
from t5keras.experiments.schema import Experiment

FORMAT_VERSION = 1
MAX_DEPTH = 20
MAX_VALUES = 100_000
SHIPPED = pathlib.Path(__file__).parents[1] / "configs"
STUDIES = SHIPPED / "studies"

# Setting one key of a group clears the others, so that `--set trainer.steps=9` works on a file with epochs.
_ALTERNATIVES = [
    {"steps", "epochs"},
    {"batch_size", "tokens_per_batch"},
    {"prefix", "template"},
    {"validation", "validation_fraction"},
]


def load_experiment(name: storage.Path, overrides: Sequence[str] = ()) -> Experiment:
    """Loads a YAML file, or a shipped one such as `pretrain/tiny`. Overrides read `trainer.steps=100`."""
    values = with_overrides(read_values(os.fspath(name)), overrides)
    try:
        return parse(values)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def shipped_names() -> list[str]:
    paths = (path for path in SHIPPED.glob("**/*.yaml") if path.parent != STUDIES)
    return sorted(path.relative_to(SHIPPED).with_suffix("").as_posix() for path in paths)


def read_values(name: str, extended_by: tuple[str, ...] = ()) -> dict[str, Any]:
    """Returns a file's keys, laid over those of the file that it extends."""
    path = _find(name, os.path.dirname(extended_by[-1]) if extended_by else "")
    if path in extended_by or len(extended_by) > MAX_DEPTH:
        raise InputError(f"{extended_by[0]}: `extends` goes round in a circle, through {path}.")
    values = load_yaml("\n".join(read_lines(path)), path)
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold a mapping with the keys model, data and trainer.")
    if values.keys() & {"baseline", "variants"}:
        raise InputError(f"{path} is a study, not one experiment. Run it with `t5keras study`.")
    if values.pop("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"{path} is not in format {FORMAT_VERSION}. If a newer t5keras wrote it, upgrade.")
    parent = values.pop("extends", None)
    if not isinstance(parent, str | None):
        raise InputError(f"{path}: extends must name one file, not {parent!r:.60}.")
    return values if parent is None else merge(read_values(parent, (*extended_by, path)), values)


def with_overrides(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not all(key.split(".")):
            raise InputError(f"--set {override} must read KEY=VALUE, as in trainer.steps=100.")
        # These hold colons and braces, which YAML would take for a mapping.
        is_text = key in ("data.prefix", "data.template") and text != "null"
        change: Any = text if is_text else load_yaml(text, f"--set {key}")
        for part in reversed(key.strip().split(".")):
            change = {part: change}
        values = merge(values, change)
    return values


def dump(experiment: Experiment) -> bytes:
    values = {"format_version": FORMAT_VERSION, **experiment.to_dict()}
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True).encode()


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    given = {key for key, value in changes.items() if value is not None}
    cleared = {key for group in _ALTERNATIVES if group & given for key in group}
    merged = {key: value for key, value in base.items() if key not in cleared}
    for key, value in changes.items():
        both_nest = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_nest else value
    return merged


def _find(name: str, beside: str) -> str:
    near = name if storage.is_remote(name) else os.path.join(beside, os.path.expanduser(name))
    for path in (near, f"{near}.yaml", str(SHIPPED / name), f"{SHIPPED / name}.yaml"):
        if storage.is_file(path):
            return path if storage.is_remote(path) else os.path.normpath(path)
    names = shipped_names()
    hint = suggest(name, names) or f" Those are: {', '.join(names)}."
    raise InputError(f"{name} is neither a file nor a shipped experiment.{hint}")


class _Loader(yaml.SafeLoader):
    """Refuses a key that stands twice, where PyYAML would keep the last without a word."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    pass


for _class in (_Loader, _Dumper):  # PyYAML follows YAML 1.1, where `1e-3` is text.
    _class.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )


def load_yaml(text: str, where: str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH or getattr(event, "tag", None):
                problem = (
                    f"nested deeper than {MAX_DEPTH}" if depth > MAX_DEPTH else "tags (!) are not allowed"
                )
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
        values = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line}: {error.problem}. Text with : or {{ in it needs quotes.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{where} is not valid YAML: {str(error).splitlines()[0]}.") from None
    pending, count = [values], 0
    while pending:  # Aliases can make a short text stand for a huge value, or an endless one.
        value, count = pending.pop(), count + 1
        pending.extend(
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        )
        if count + len(pending) > MAX_VALUES:
            raise InputError(f"{where} holds more than {MAX_VALUES:,} values, once its aliases are expanded.")
    return values
