"""Fine-tunes t5-small on a task that it does not know, once with each transfer method.

    python benchmarks/transfer.py --data-dir DATA

Each method is one `t5keras finetune` process, on the same batches. Time and memory are those of the whole
process, as ratios to full fine-tuning.
"""

import argparse
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

from t5keras.experiments.footprint import footprint
from t5keras.experiments.yaml_files import load_experiment

METHODS = {
    "Full fine-tuning": [],
    "Adapters, inner size 32": ["model.adapter_size=32"],
    "LoRA, rank 8": ["model.lora_rank=8"],
    "Gradual unfreezing": ["trainer.gradual_unfreezing=true"],
    "No pre-training": ["model.load_weights=false"],
}


def run(args: argparse.Namespace, settings: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "t5keras", "finetune", "--model", "t5-small", "--model-dir", folder]
        command += ["--task", args.task, "--data-dir", args.data_dir, "--steps", str(args.steps)]
        command += ["--batch-size", "16", "--target-length", "16", "--set", *settings]
        command += [f"evaluation.every={args.steps}", "evaluation.at_start=false"]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
        if status:
            sys.exit(f"{' '.join(command)} failed.")
        seconds, path = time.perf_counter() - start, pathlib.Path(folder)
        last = json.loads((path / "metrics.jsonl").read_text().splitlines()[-1])
        adapter = path / "adapter.safetensors"
        return {
            "score": statistics.mean(value for name, value in last.items() if name.startswith(args.task)),
            "trained": footprint(load_experiment(str(path / "params.yaml"))).trainable_parameters,
            "file": (adapter if adapter.exists() else path / "model.safetensors").stat().st_size,
            "seconds": seconds,
            "memory": usage.ru_maxrss * 1024,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", required=True, help="a folder of official release files")
    parser.add_argument("--task", default="dpr_v001_simple")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the methods whose name has this")
    args = parser.parse_args()

    results = {name: run(args, settings) for name, settings in METHODS.items() if args.only in name}
    first = next(iter(results.values()))
    print("| Method | Score | Trained weights | File | Time | Peak memory |\n" + "|---" * 6 + "|")
    for name, each in results.items():
        cells = [
            f"{each['score']:.1f}",
            f"{each['trained']:,}",
            f"{each['file'] / 1e6:.1f} MB",
            f"{each['seconds'] / first['seconds']:.2f} ({each['seconds']:.0f} s)",
            f"{each['memory'] / first['memory']:.2f} ({each['memory'] / 1e6:,.0f} MB)",
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
