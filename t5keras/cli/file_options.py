"""The flags that say how a file's columns become inputs and targets, shared by the commands."""

import argparse

from t5keras.text.template import Template


def add_file_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("columns and templates")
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


def chosen_template(args: argparse.Namespace) -> Template | None:
    """Returns the template that --prefix or --template gives, if either is there."""
    if args.prefix is not None:
        return Template.from_prefix(args.prefix)
    return None if args.template is None else Template(args.template)
