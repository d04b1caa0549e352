"""Counts the bytes that a shuffled WMT example costs to read, for files of two sizes. Linux only.

python benchmarks/shuffled_reading.py --megabytes 40 400
"""

import argparse
import pathlib
import tempfile

import psutil
import tensorflow as tf

import t5keras
from t5keras import sources

LINE_BYTES = 125  # About as in WMT.


def write_translations(folder: pathlib.Path, megabytes: int) -> None:
    (folder / "wmt").mkdir()
    for language in ("en", "fr"):
        with open(folder / f"wmt/train.en-fr.{language}", "w", encoding="utf-8") as file:
            for number in range(megabytes * 10**6 // (2 * LINE_BYTES)):
                file.write(f"{language} {number} ".ljust(LINE_BYTES - 1, "x") + "\n")


def bytes_an_example(megabytes: int, examples: int) -> float:
    """Leaves out the pass that checks the files, and the filling of the shuffle buffer."""
    with tempfile.TemporaryDirectory() as folder:
        write_translations(pathlib.Path(folder), megabytes)
        t5keras.set_data_dir(folder)
        dataset = sources.wmt(None, "fr", validation="dev", test="test").get_dataset("train", seed=0)
        options = tf.data.Options()  # Reading ahead would move a few blocks in or out of the count.
        options.experimental_optimization.apply_default_optimizations = False
        batches, process = iter(dataset.batch(examples).with_options(options)), psutil.Process()
        next(batches)
        before = process.io_counters().read_chars
        count = len(next(batches)["en"])
        return (process.io_counters().read_chars - before) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[40, 400], help="of both files together")
    parser.add_argument("--examples", type=int, default=51_200)
    args = parser.parse_args()
    for megabytes in args.megabytes:
        cost = bytes_an_example(megabytes, args.examples)
        print(f"{megabytes:,} MB: {cost:,.0f} bytes read for an example of {2 * LINE_BYTES} bytes")


if __name__ == "__main__":
    main()
