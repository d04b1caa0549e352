"""Times t5keras and Transformers in alternation, in float32, on the same English-German sentences.

Each library lives in a process of its own, on the same cores. Every timing runs from strings to strings or to
updated weights, and follows a warm-up. A ratio above 1 means that t5keras is faster.
"""

import argparse
import concurrent.futures
import importlib
import multiprocessing
import os
import pathlib
import random
import statistics
import sys
import time
import warnings
from typing import Any

from t5keras import DataWarning, Tokenizer
from t5keras.cli.quiet import quiet_tensorflow

# Each case's batch sizes, ours and the peer's, its beams and its default number of sentences.
# For a list, t5keras chooses its own batches. The peer has 32 hypotheses at a time; 64 are no faster.
GENERATION = {
    "greedy-list": (None, 32, 1, 200),
    "beam-list": (None, 8, 4, 48),
    "greedy-1": (1, 1, 1, 12),
    "greedy-16": (16, 16, 1, 48),
}
TRAINING = ("finetune", "finetune-grouped")  # The peer pads random batches, or batches of like length.
CASES = (*GENERATION, *TRAINING)  # Fine-tuning comes last, as it changes the weights.
PREFIX = "translate English to German: "
GROUPED_BATCHES = 50  # Transformers' LengthGroupedSampler sorts this many batches at a time.
LEAST_AGREEMENT = 0.9

Pairs = list[tuple[str, str]]
_runner: Any = None  # In a side's process, the object that does its work.


class Side:
    """One library in its own process, so that the two thread pools never compete."""

    def __init__(self, module: str, model: str, threads: int) -> None:
        self._process = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.version: str = self._process.submit(_start, module, model, threads).result()

    def time(self, method: str, *arguments: Any) -> tuple[float, Any]:
        """Returns the seconds that a method of the side's `Runner` took, and its result."""
        return self._process.submit(_time, method, arguments).result()


def _start(module: str, model: str, threads: int) -> str:
    global _runner
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    warnings.simplefilter("ignore", DataWarning)  # Both sides stop at the same limit.
    with quiet_tensorflow():
        _runner = importlib.import_module(module).Runner(model, threads)
    return _runner.version


def _time(method: str, arguments: tuple[Any, ...]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = getattr(_runner, method)(*arguments)
    return time.perf_counter() - start, result


def read_pairs(folder: pathlib.Path) -> Pairs:
    english, german = (
        (folder / f"newstest2013.en-de.{language}").read_text(encoding="utf-8").rstrip("\n").split("\n")
        for language in ("en", "de")
    )
    pairs = [(PREFIX + source, target) for source, target in zip(english, german, strict=True)]
    random.Random(0).shuffle(pairs)
    return pairs


def grouped_by_length(pairs: Pairs, tokenizer: Tokenizer, batch_size: int, steps: int) -> Pairs:
    """Returns batches as evenly filled as those of a long length-grouped run, from short ones to long."""
    pool = sorted(
        pairs[: batch_size * max(steps, GROUPED_BATCHES)], key=lambda p: len(tokenizer.encode(p[0]))
    )
    batches = len(pool) // batch_size
    starts = (int((step + 0.5) * batches / steps) * batch_size for step in range(steps))
    return [pair for start in starts for pair in pool[start : start + batch_size]]


def compare_generation(ours: Side, theirs: Side, case: str, pairs: Pairs, args: argparse.Namespace) -> bool:
    *batch_sizes, num_beams, count = GENERATION[case]
    inputs = [source for source, _ in pairs[: args.sentences or count]]

    def run(side: Side, texts: list[str]) -> tuple[float, list[str]]:
        return side.time("generate", texts, batch_sizes[side is theirs], num_beams, args.max_length)

    # The warm-up. Single inputs need enough of it for t5keras to turn to XLA, as it does in a service.
    run(ours, inputs * 3 if batch_sizes[0] == 1 else inputs[:4])
    run(theirs, inputs[:4])
    results = [(run(ours, inputs), run(theirs, inputs)) for _ in range(args.rounds)]
    same = sum(one == other for one, other in zip(results[0][0][1], results[0][1][1], strict=True))
    rounds = [(own[0], peer[0]) for own, peer in results]
    report(case, len(inputs), rounds, f"{same} of {len(inputs)} outputs equal")
    return same >= LEAST_AGREEMENT * len(inputs)


def compare_training(ours: Side, theirs: Side, case: str, pairs: Pairs, args: argparse.Namespace) -> bool:
    size = args.batch_size
    sample = pairs[: size * args.steps]
    # Dropout makes training losses differ, so the two are compared before it.
    our_loss, their_loss = (side.time("loss", sample[:8])[1] for side in (ours, theirs))
    check = f"loss before {our_loss:.4f} and {their_loss:.4f}"
    for side in (ours, theirs):
        side.time("train", sample[:size], size)  # The warm-up.
    if case == "finetune-grouped":
        sample = grouped_by_length(pairs, Tokenizer.from_preset(args.model), size, args.steps)
    rounds = [
        (ours.time("train", sample, size)[0], theirs.time("train", sample, size)[0])
        for _ in range(args.rounds)
    ]
    report(case, len(sample), rounds, check)
    return case != "finetune" or abs(our_loss - their_loss) < 1e-3


def report(case: str, count: int, rounds: list[tuple[float, float]], check: str) -> None:
    ours, theirs = (count / statistics.median(seconds) for seconds in zip(*rounds, strict=True))
    ratios = [their_seconds / our_seconds for our_seconds, their_seconds in rounds]
    spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"| {case} | {ours:.2f} | {theirs:.2f} | {spread} | {check} |", flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data-dir", type=pathlib.Path, default="../shared/data/wmt", help="has newstest2013.en-de.{en,de}")
    add("--model", default="t5-small", help="a preset (default: %(default)s)")
    add("--cases", nargs="+", choices=CASES, default=CASES, help="a number is the batch size; 4 beams")
    add("--rounds", type=positive, default=3, help="timings of each side (default: %(default)s)")
    add("--threads", type=positive, default=cores, help="for each side (default: %(default)s)")
    add("--sentences", type=positive, help="to translate in a round (default: by case)")
    add("--max-length", type=positive, default=128, help="tokens to generate at most (default: %(default)s)")
    add("--steps", type=positive, default=4, help="training steps in a round (default: %(default)s)")
    add("--batch-size", type=positive, default=32, help="examples in a training step (default: %(default)s)")
    args = parser.parse_args()
    try:
        pairs = read_pairs(args.data_dir)
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing. Give --data-dir the folder of WMT's newstest2013.")
    if args.steps * args.batch_size > len(pairs):
        parser.error(f"--steps times --batch-size is more than the {len(pairs)} sentences.")

    os.environ.setdefault("NO_GCE_CHECK", "true")
    ours, theirs = (Side(module, args.model, args.threads) for module in ("run_t5keras", "run_transformers"))
    print(f"{args.model}, {args.threads} threads, {args.rounds} rounds. {ours.version}; {theirs.version}.\n")
    print("| Case | t5keras, examples/s | Transformers, examples/s | Ratio: median (range) | Check |")
    print("|---|---|---|---|---|", flush=True)
    agreed = [
        compare_generation(ours, theirs, case, pairs, args) for case in GENERATION if case in args.cases
    ]
    agreed += [compare_training(ours, theirs, case, pairs, args) for case in TRAINING if case in args.cases]
    if not all(agreed):
        print("The two libraries disagree, so their timings are not comparable.", file=sys.stderr)
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
