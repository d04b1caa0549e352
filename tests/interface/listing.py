"""Lists what programs may rely on: `python -m tests.interface.listing > tests/interface/promised.txt`."""

import argparse
import dataclasses
import inspect

import t5keras
from t5keras.cli.main import _commands
from t5keras.experiments import schema


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("t5keras.")


def arguments(function):
    """Their names in order, with `=` after optional ones, and `*` before those that need a name."""
    names = []
    for each in inspect.signature(function).parameters.values():
        if each.kind == each.KEYWORD_ONLY and "*" not in names:
            names.append("*")
        is_ours_alone = each.name in ("self", "cls") or each.name.startswith("_")
        if not is_ours_alone and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            names.append(each.name + "=" * (each.default is not each.empty))
    return names


def members(kind):
    """Those that we add. What a class has from Keras or seqio is theirs to promise."""
    theirs = {name for base in kind.__mro__ if not is_ours(base) for name in vars(base)}
    return [name for name in dir(kind) if not name.startswith("_") and name not in theirs]


def names(owner, prefix, public):
    for name in sorted(public):
        thing = getattr(owner, name)
        is_function = inspect.isroutine(thing) or (
            inspect.isclass(thing) and not issubclass(thing, Exception)
        )
        yield " ".join([f"{prefix}.{name}", *(arguments(thing) if is_function else ())])
        if inspect.ismodule(thing):
            yield from names(thing, f"{prefix}.{name}", thing.__all__)
        elif inspect.isclass(thing) and inspect.ismodule(owner):
            fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
            yield from names(
                thing, f"{prefix}.{name}", set(members(thing)) - {field.name for field in fields}
            )


def flags():
    for command, module in _commands().items():
        module.add_arguments(parser := argparse.ArgumentParser(add_help=False))
        yield from sorted(f"{command}:{flag}" for action in parser._actions for flag in action.option_strings)


def keys():
    for section in (schema.Model, schema.Data, schema.Trainer, schema.Evaluation, schema.Runtime):
        found = (field.name for field in dataclasses.fields(section))
        yield from (f"{section.__name__.lower()}.{name}" for name in found if name != "shape")


def listing():
    return [*names(t5keras, "t5keras", t5keras.__all__), *flags(), *keys()]


if __name__ == "__main__":
    print(*listing(), sep="\n")
