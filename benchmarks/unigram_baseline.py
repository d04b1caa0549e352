"""Prints a finished text run's held-out curve, beside what token counts alone would score."""

import argparse
import json
import pathlib

import numpy as np

from t5keras import registry
from t5keras.experiments.plan import make_plan
from t5keras.experiments.task_feed import TaskFeed
from t5keras.experiments.yaml_files import load_experiment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_dir", type=pathlib.Path)
    folder = parser.parse_args().model_dir
    plan = make_plan(load_experiment(folder / "params.yaml"))
    task, tokenizer = TaskFeed(plan).task, plan.tokenizer
    easy = [0, tokenizer.eos_id, *map(tokenizer.sentinel_id, range(tokenizer.extra_ids))]

    def dropped_tokens(split: str, examples: int) -> np.ndarray:
        dataset = registry.training_examples(task, split, **plan.lengths, seed=0, repeat=False).take(examples)
        ids = np.concatenate([batch["targets"].numpy().ravel() for batch in dataset.padded_batch(1024)])
        return ids[~np.isin(ids, easy)]

    counts = np.bincount(dropped_tokens("train", 100_000), minlength=tokenizer.vocab_size) + 0.5
    held_out = dropped_tokens("validation", plan.experiment.evaluation.limit or 256)
    log_probs = np.log(counts / counts.sum())
    print(f"Unigram entropy of dropped tokens: {-(np.exp(log_probs) * log_probs).sum():.2f}")
    print(f"Unigram loss on the {len(held_out):,} held-out ones: {-log_probs[held_out].mean():.2f}")
    for record in map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()):
        if "held_out_token_loss" in record:
            print(f"Step {record['step']}: {record['held_out_token_loss']:.2f}")


if __name__ == "__main__":
    main()
