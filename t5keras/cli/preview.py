"""Print the text that the model would be given, as JSON Lines."""

import argparse
import functools
import itertools
import warnings
from collections.abc import Iterator

from t5keras.cli.file_options import add_file_options, chosen_template
from t5keras.data.files import ColumnError, can_reread, open_output, read_examples
from t5keras.errors import DataWarning
from t5keras.settings import whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--file", metavar="FILE", help="a CSV, TSV, JSON Lines, Parquet, .xlsx or text file")
    parser.add_argument("--limit", type=int, metavar="N", help="only the first N examples (default: all)")
    add_file_options(parser)


def run(args: argparse.Namespace) -> None:
    limit = None if args.limit is None else whole_number("--limit", args.limit, least=0)
    with open_output("-", suffix=".jsonl") as write:
        for inputs, targets in itertools.islice(_file_pairs(args), limit):
            write({"inputs": inputs, "targets": targets})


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
