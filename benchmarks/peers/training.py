"""Times training steps and fine-tuning."""

import argparse
import itertools

import numpy as np

from peers.generating import Pairs
from peers.models import KERAS, TRANSFORMERS, Models
from peers.table import print_row
from t5keras import Tokenizer

_RIVALS = (KERAS, TRANSFORMERS)
_STEP_SHAPE = 8, 128, 32  # Rows, and the tokens of an input and of a target.
_GROUPED_BATCHES = 50  # Transformers' LengthGroupedSampler sorts this many batches at a time.
_LOSS_TOLERANCE = {"float32": 1e-3, "bfloat16": 0.05}


def compare_step(models: Models, precision: str, pairs: Pairs, args: argparse.Namespace) -> bool:
    """The rows are running text, cut so that they hold no padding."""
    rows, *lengths = _STEP_SHAPE
    rows, tokenizer = max(int(rows * args.scale), 1), Tokenizer.from_preset(models.preset)
    batch = [
        np.array(tokenizer.encode(" ".join(texts))[: rows * length], "int32").reshape(rows, length)
        for texts, length in zip(zip(*pairs[:100], strict=True), lengths, strict=True)
    ]
    sides = [models.side(name, precision) for name in _RIVALS]
    # Dropout makes training losses differ, so the two are compared before it.
    losses = [side.time("loss", pairs[:2])[1] for side in sides]
    _, *rounds = ([side.time("step", *batch)[0] for side in sides] for _ in range(1 + args.rounds))
    print_row(f"step-{precision}", _RIVALS, rounds, "s", "loss {:.4f} and {:.4f}".format(*losses))
    for side in sides:
        side.close()
    return abs(losses[0] - losses[1]) < _LOSS_TOLERANCE[precision]


def compare_finetuning(models: Models, cases: list[str], pairs: Pairs, args: argparse.Namespace) -> bool:
    """Every round has new batches, so the range of its ratios also shows how much their padding varies."""
    sides = [models.side(name) for name in _RIVALS]
    losses = [side.time("loss", pairs[:8])[1] for side in sides]
    steps = max(int(2 * args.scale), 1)
    for side in sides:
        side.time("train", pairs[:2], args.batch_size)  # The warm-up.
    for case in cases:
        batches = _batches(
            pairs, args.batch_size, steps * args.rounds, models.preset if case == "finetune-grouped" else None
        )
        samples = [list(itertools.chain(*batches[start :: args.rounds])) for start in range(args.rounds)]
        rounds = [
            [side.time("train", each, args.batch_size)[1] / steps for side in sides] for each in samples
        ]
        print_row(case, _RIVALS, rounds, "s", "loss {:.4f} and {:.4f}".format(*losses))
    print_row("peak memory, fine-tuning", _RIVALS, [[side.close() for side in sides]], "MB", "")
    return abs(losses[0] - losses[1]) < _LOSS_TOLERANCE["float32"]


def _batches(pairs: Pairs, size: int, count: int, grouped_for: str | None) -> list[Pairs]:
    """With a preset, they are as evenly filled as those of a long length-grouped run, from short to long."""
    starts = list(range(count))
    if grouped_for is not None:
        tokenizer, pool = Tokenizer.from_preset(grouped_for), max(count, _GROUPED_BATCHES)
        pairs = sorted(pairs[: size * pool], key=lambda pair: len(tokenizer.encode(pair[0])))
        starts = [int((start + 0.5) * pool / count) for start in starts]
    return [pairs[start * size : (start + 1) * size] for start in starts]
