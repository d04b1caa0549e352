"""Checks that tasks declare features that T5 can read, and that those of a mixture agree."""

from collections.abc import Sequence

import seqio

from t5keras.errors import InputError

NAMES = ("inputs", "targets")

_REMEDY = "Use output_features=t5keras.tasks.DEFAULT_OUTPUT_FEATURES."


def check(task: seqio.Task) -> None:
    declared = task.output_features
    if "targets" not in declared or ("inputs" not in declared and len(declared) > 1):
        raise InputError(
            f"Task {task.name!r} declares the features {list(declared)}, but T5 reads 'inputs' and "
            f"'targets', or 'targets' alone. {_REMEDY}"
        )
    for name, feature in read_by_model(task).items():
        if feature.rank != 1 or not feature.dtype.is_integer:
            raise InputError(
                f"Task {task.name!r} declares {name!r} as {feature.dtype.name} of rank {feature.rank}, but "
                f"T5 reads a vector of token ids. {_REMEDY}"
            )


def check_alike(mixture: str, tasks: Sequence[seqio.Task]) -> None:
    first = tasks[0]
    for task in tasks[1:]:
        start = f"Mixture {mixture!r} cannot mix {first.name!r} and {task.name!r}:"
        if list(task.output_features) != list(first.output_features):
            raise InputError(
                f"{start} one has the features {list(first.output_features)}, "
                f"the other {list(task.output_features)}. {_REMEDY}"
            )
        for name, feature in task.output_features.items():
            for field in ("dtype", "rank", "add_eos"):
                one, other = getattr(first.output_features[name], field), getattr(feature, field)
                if one != other:
                    raise InputError(
                        f"{start} {name!r} has {field}={one!r} in one, and {other!r} in the other. {_REMEDY}"
                    )


def read_by_model(task: seqio.Task) -> dict[str, seqio.Feature]:
    return {name: feature for name, feature in task.output_features.items() if name in NAMES}
