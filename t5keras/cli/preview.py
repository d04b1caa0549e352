"""Print the text that the model would be given, as JSON Lines."""

import argparse
import functools
import itertools
import warnings
from collections.abc import Iterator

from t5keras.cli.file_options import add_file_options, chosen_template
from t5keras.cli.task_options import add_task_options, apply_task_options
from t5keras.data.files import ColumnError, can_reread, open_output, read_examples
from t5keras.errors import DataWarning, InputError
from t5keras.settings import whole_number

_FILE_FLAGS = ("--prefix", "--template", "--input-column", "--target-column")
_TASK_FLAGS = ("--data-dir", "--split")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--file", metavar="FILE", help="a CSV, TSV, JSON Lines, Parquet, .xlsx or text file")
    parser.add_argument("--limit", type=int, metavar="N", help="only the first N examples (default: all)")
    add_task_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> None:
    limit = None if args.limit is None else whole_number("--limit", args.limit, least=0)
    if (args.task is None) == (args.file is None):
        raise InputError("Give either --task NAME or --file FILE. See `t5keras preview --help`.")
    chosen, others = ("--task", _FILE_FLAGS) if args.file is None else ("--file", _TASK_FLAGS)
    for flag in others:
        if getattr(args, flag[2:].replace("-", "_")) is not None:
            raise InputError(f"{flag} has no use with {chosen}. Leave it out.")
    pairs = _task_pairs(args) if args.file is None else _file_pairs(args)
    with open_output("-", suffix=".jsonl") as write:
        for inputs, targets in itertools.islice(pairs, limit):
            write({"inputs": inputs, "targets": targets})


def _task_pairs(args: argparse.Namespace) -> Iterator[tuple[object, str | None]]:
    from t5keras import registry

    apply_task_options(args)
    split = registry.default_split(args.task) if args.split is None else args.split
    return ((pair["inputs"], pair["targets"]) for pair in registry.text_examples(args.task, split))


def _file_pairs(args: argparse.Namespace) -> Iterator[tuple[object, str | None]]:
    """Reads the file as training would or, if it has no targets, as `predict` would."""
    template = chosen_template(args)
    read = functools.partial(
        read_examples,
        args.file,
        template=template,
        input_column=args.input_column,
        target_column=args.target_column,
    )
    examples = read(require_targets=can_reread(args.file))
    try:
        first = list(itertools.islice(examples, 1))
    except ColumnError as error:
        if not can_reread(args.file):
            raise
        examples = read(require_targets=False)
        first = list(itertools.islice(examples, 1))
        warnings.warn(f"{error} Only the inputs are shown.", DataWarning, stacklevel=2)
    for example in itertools.chain(first, examples):
        yield template.render(example.input) if template else example.input, example.target
