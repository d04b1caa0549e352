"""Gives the peak memory of `t5keras predict` on 10,000 and 100,000 real sentences. Linux only.

The model is tiny, so that the run is short and anything that grows with the input stands out. It prefers a
few tokens, EOS among them, so that rows leave their batch at different steps, as in a real job.
"""

import argparse
import itertools
import os
import pathlib
import subprocess
import sys
import tempfile
import time

MAKE_MODELS = """
import sys, keras, numpy, t5keras
keras.utils.set_random_seed(0)
config = t5keras.T5Config(d_model=16, d_ff=16, d_kv=8, num_heads=2, num_layers=1, tie_embeddings=False)
model = t5keras.T5(config, t5keras.Tokenizer.from_preset("t5-small"))
kernel = model.backbone.named_weights()["output/kernel"]
kernel.assign(kernel.numpy() * numpy.where(numpy.arange(32128) < 5, 10, 0.1)[:, None])
model.decoding = model.decoding.replace(max_length=6)
model.save_to_preset(sys.argv[1] + "/keras")
model.export(sys.argv[1] + "/litert", format="litert")
"""


def predict(model: pathlib.Path, inputs: pathlib.Path) -> tuple[float, float]:
    """Returns the seconds and the MB."""
    flags = ["--model", model, "--input", inputs, "--output", inputs.with_name("outputs.jsonl")]
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "t5keras", "predict", *flags], stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"predict failed on {model}.")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=pathlib.Path, help="a file with one on each line")
    lines = parser.parse_args().sentences.read_text(encoding="utf-8").splitlines()
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        subprocess.run([sys.executable, "-c", MAKE_MODELS, name], check=True, capture_output=True)
        for model, count in itertools.product(("keras", "litert"), (10_000, 100_000)):
            with (folder / "inputs.txt").open("w", encoding="utf-8") as file:
                file.writelines(f"{line}\n" for line in itertools.islice(itertools.cycle(lines), count))
            seconds, megabytes = predict(folder / model, folder / "inputs.txt")
            print(f"{model}, {count:,} lines: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
