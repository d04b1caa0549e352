"""Gives the time and peak memory of each command on a usual job, and on ten times that. Linux only.

The model is tiny, so that anything that grows with the input stands out. It prefers a few tokens, EOS among
them, so that rows leave their batch at different steps, as in a real job.
"""

import argparse
import gzip
import itertools
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

MAKE_MODELS = """
import t5keras, keras, numpy
keras.utils.set_random_seed(0)
tokenizer = t5keras.Tokenizer.from_preset("t5-small")
config = t5keras.T5Config(d_model=16, d_ff=16, d_kv=8, num_heads=2, num_layers=1, tie_embeddings=False)
model = t5keras.T5(config, tokenizer)
kernel = model.backbone.head.kernel
kernel.assign(kernel.numpy() * numpy.where(numpy.arange(32128) < 5, 10, 0.1)[:, None])
model.decoding = model.decoding.replace(max_length=6)
model.save_to_preset("tiny")
model.export("tiny-litert", format="litert")
for millions, width, layers in ((6, 128, 3), (60, 512, 6)):
    config = t5keras.T5Config(d_model=width, d_ff=4 * width, d_kv=width // 8, num_layers=layers)
    t5keras.T5(config, tokenizer).save_to_preset(f"{millions}M")
"""


class Inputs:
    """Writes files of real text into the working folder, and returns their names."""

    def __init__(self, data: pathlib.Path) -> None:
        english, german = (
            (data / f"wmt/newstest2013.en-de.{language}").read_text("utf-8").rstrip("\n").split("\n")
            for language in ("en", "de")
        )
        self._pairs = list(zip(english, german, strict=True))
        books = sorted(data.glob("prose/*.gz"))
        self._prose = "".join(gzip.decompress(book.read_bytes()).decode() for book in books)

    def lines(self, count: int) -> str:
        return self._write("lines.txt", (source for source, _ in self._pairs), count)

    def examples(self, count: int) -> str:
        rows = (json.dumps({"input": source, "target": target}) for source, target in self._pairs)
        return self._write("examples.jsonl", rows, count)

    def corpus(self, characters: int) -> str:
        pathlib.Path("corpus.txt").write_text(self._prose[:characters], "utf-8")
        return "corpus.txt"

    def _write(self, name: str, lines: Iterable[str], count: int) -> str:
        with open(name, "w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in itertools.islice(itertools.cycle(lines), count))
        return name


class Case(NamedTuple):
    size: int
    unit: str
    command: Callable[[Inputs, int], str]  # OUT stands for a new path.


CASES = {
    "predict": Case(10_000, "lines", lambda make, n: f"predict --model tiny --input {make.lines(n)}"),
    "predict-litert": Case(
        10_000, "lines", lambda make, n: f"predict --model tiny-litert --input {make.lines(n)}"
    ),
    "preview": Case(10_000, "rows", lambda make, n: f"preview --file {make.examples(n)} --limit {n}"),
    "evaluate": Case(3_000, "rows", lambda make, n: f"evaluate --model tiny --file {make.examples(n)}"),
    "finetune": Case(
        500,
        "rows",
        lambda make, n: f"finetune --model tiny --train {make.examples(n)} --epochs 1 --model-dir OUT",
    ),
    "train": Case(
        20,
        "steps, and text",
        lambda make, n: (
            f"train pretrain/tiny --model-dir OUT --set data.text={make.corpus(40_000 * n)} "
            f"trainer.steps={n} data.tokens_per_batch=1024"
        ),
    ),
    "vocab": Case(800_000, "characters", lambda make, n: f"vocab {make.corpus(n)} --size 4000 --output OUT"),
    "export": Case(6, "million weights", lambda _, n: f"export --model {n}M --output OUT"),
    "export-litert": Case(
        6, "million weights", lambda _, n: f"export --model {n}M --format litert --quantize int8 --output OUT"
    ),
}


def run(command: str) -> tuple[float, float]:
    """Returns the seconds and the MB."""
    with tempfile.TemporaryDirectory(dir=".") as folder, tempfile.TemporaryFile() as log:
        words = [sys.executable, "-m", "t5keras", *command.replace("OUT", f"{folder}/out").split()]
        start = time.perf_counter()
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            log.seek(0)
            sys.exit(f"t5keras {command} failed:\n{log.read().decode()}")
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=pathlib.Path, help="has wmt/newstest2013.en-de.{en,de} and prose/*.gz")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    args = parser.parse_args()
    inputs = Inputs(args.data.resolve())
    os.environ.setdefault("NO_GCE_CHECK", "true")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        subprocess.run([sys.executable, "-c", MAKE_MODELS], check=True)
        print("| Command | Usual job | Seconds | Ratio | Peak MB | Ratio |\n|---|---|---|---|---|---|")
        for name in args.cases:
            size, unit, command = CASES[name]
            usual, large = (run(command(inputs, times * size)) for times in (1, 10))
            pairs = (f"{a:,.0f} → {b:,.0f} | {b / a:.2f}" for a, b in zip(usual, large, strict=True))
            print(f"| {name} | {size:,} {unit} | {' | '.join(pairs)} |", flush=True)


if __name__ == "__main__":
    main()
