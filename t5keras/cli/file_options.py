"""The flags that say how a file becomes inputs and targets, shared by the commands."""

import argparse
import re
import sys
from typing import Any

from t5keras.text.template import Template

# Each is an argument of `read_examples`, and a key of an experiment's `data`.
READING = ("input_column", "target_column", "header", "encoding")


def add_file_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("files, columns and templates")
    wording = group.add_mutually_exclusive_group()
    wording.add_argument(
        "--prefix", metavar="TEXT", help="text to put before every input, as in 'summarize:'"
    )
    wording.add_argument(
        "--template", metavar="TEXT", help="joins columns into one input: 'subject: {subject} body: {body}'"
    )
    group.add_argument("--input-column", metavar="C", help="the inputs' column (default: found by its name)")
    group.add_argument(
        "--target-column", metavar="C", help="the targets' column (default: found by its name)"
    )
    group.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row names the columns; without one they are called 1, 2 and so on",
    )
    group.add_argument("--encoding", metavar="NAME", help="such as cp1252, gbk or utf-16 (default: UTF-8)")


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the arguments of `read_examples` that the flags give."""
    return {name: getattr(args, name) for name in READING}


def report_columns(line: str) -> None:
    print(line, file=sys.stderr)


def with_keys(message: str) -> str:
    """Respells these flags as an experiment's keys, for the commands that have only those."""
    message = re.sub(
        r"(?<!\S)--(no-)?header\b", lambda flag: f"data.header={str(not flag[1]).lower()}", message
    )
    flags = r"(?<![\w-])--(prefix|template|input-column|target-column|encoding)\b"
    return re.sub(flags, lambda flag: "data." + flag[1].replace("-", "_"), message)


def chosen_template(args: argparse.Namespace) -> Template | None:
    """Returns the template that --prefix or --template gives, if either is there."""
    if args.prefix is not None:
        return Template.from_prefix(args.prefix)
    return None if args.template is None else Template(args.template)
