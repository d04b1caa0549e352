"""Scores t5-small as `t5keras evaluate` does, beside the original library's scores on the same examples.

    python benchmarks/reference_scores.py --data-dir DATA --reference REFERENCE

REFERENCE holds `scores.json` and `predictions/<task>.<split>.jsonl.gz`. The exit status is 1 if a score is
more than 0.5 from the reference.
"""

import argparse
import gzip
import json
import pathlib
import sys
import time
import warnings

import t5keras

TOLERANCE = 0.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", required=True, help="a folder of official release files")
    parser.add_argument("--reference", required=True, type=pathlib.Path)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the tasks whose name has this")
    args = parser.parse_args()

    from t5keras.evaluation import evaluate_task

    warnings.simplefilter("ignore", t5keras.DataWarning)  # The reference cuts at the same lengths.
    t5keras.set_data_dir(args.data_dir)
    model, misses = t5keras.T5.from_preset("t5-small"), 0
    print(
        "| Task | Examples | Metrics | Ours | Reference | Same outputs | CPU seconds |\n" + "|---" * 7 + "|"
    )
    for key, expected in json.loads((args.reference / "scores.json").read_text()).items():
        name, split = key.split(".")
        if args.only not in name:
            continue
        count, start = expected.pop("examples"), time.process_time()
        max_length = 128 if name.startswith(("wmt", "cnn")) else 32
        result = evaluate_task(model, name, split, count, max_length=max_length, verbose=0)[name]
        with gzip.open(args.reference / f"predictions/{key}.jsonl.gz", "rt", encoding="utf-8") as file:
            pairs = zip(result.examples, map(json.loads, file), strict=True)
            same = sum(ours.prediction == theirs["prediction"] for ours, theirs in pairs)
        misses += sum(abs(result.metrics[metric] - value) > TOLERANCE for metric, value in expected.items())
        scores = [" / ".join(f"{found[m]:.2f}" for m in expected) for found in (result.metrics, expected)]
        cells = [f"`{name}`", f"{count:,}", " / ".join(expected), *scores, f"{same:,}"]
        print(f"| {' | '.join(cells)} | {time.process_time() - start:.0f} |", flush=True)
    print(f"\n{misses} scores are more than {TOLERANCE} from the reference.")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
