"""Fine-tune a model on a file of inputs and targets."""

import argparse
import dataclasses
import sys

from t5keras.cli.file_options import add_file_options, chosen_template
from t5keras.experiments.recipe import DTYPES, Recipe
from t5keras.text.template import Template


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model", required=True, metavar="M", help="t5-small or another release, hf://owner/name or a folder"
    )
    add("--train", required=True, metavar="FILE", help="the examples, as CSV, TSV or JSON Lines")
    add("--model-dir", required=True, metavar="DIR", help="a new or empty folder to save the model to")
    add("--overwrite", action="store_true", help="replace a model in that folder, once training succeeds")

    add = parser.add_argument_group("validation (reports exact match, and keeps the best epoch)").add_argument
    add("--validation", metavar="FILE", help="examples to validate on")
    add(
        "--validation-fraction", type=float, metavar="X", help="or the part of --train to hold out, as in 0.1"
    )

    add_file_options(parser)

    add = parser.add_argument_group("training").add_argument
    add("--epochs", type=int, metavar="N", help="passes over the examples (default: 3, or up to 20 if few)")
    add("--steps", type=int, metavar="N", help="or the number of batches to train on")
    add("--batch-size", type=int, metavar="N", help=f"examples in a step (default: {Recipe.batch_size})")
    add("--learning-rate", type=float, metavar="X", help=f"Adafactor's (default: {Recipe.learning_rate})")
    add("--input-length", type=int, metavar="N", help="cut inputs to N tokens (default: the model's, or 512)")
    add("--target-length", type=int, metavar="N", help="the same for targets")
    add("--add-tokens", action="store_true", help="add the characters that the vocabulary lacks, such as { }")
    add("--dtype", choices=DTYPES, help="the precision to compute in (default: float32)")
    add("--seed", type=int, metavar="N", help=f"for the split, order and dropout (default: {Recipe.seed})")


def run(args: argparse.Namespace) -> None:
    from t5keras.experiments.plan import make_plan

    given = {field.name: getattr(args, field.name) for field in dataclasses.fields(Recipe)}
    given["template"] = chosen_template(args)
    plan = make_plan(Recipe(**{name: value for name, value in given.items() if value is not None}))

    counts = f"{len(plan.train.inputs):,} examples"
    if plan.validation:
        counts += f", validating on {len(plan.validation.inputs):,}"
    print(f"Fine-tuning {args.model} on {counts}. The first:", file=sys.stderr)
    first = Template(plan.settings.template or "{text}").render(plan.train.inputs[0])
    print(f"  {first!r:.200} -> {plan.train.targets[0]!r:.100}", file=sys.stderr)
    if plan.new_tokens:
        shown = " ".join(map(repr, plan.new_tokens[:20])) + (" ..." if len(plan.new_tokens) > 20 else "")
        print(f"Adding to the vocabulary ({len(plan.new_tokens):,}): {shown}", file=sys.stderr)

    from t5keras.experiments.finetune import finetune  # Only now, so that bad input fails without the wait.

    outcome = finetune(plan)
    if outcome.best is not None:
        print(f"Exact match before: {outcome.before:.1f}%")
        print(f"Exact match after:  {outcome.best.exact_match:.1f}% (epoch {outcome.best.number})")
    print(f"Saved the model to {args.model_dir}")
