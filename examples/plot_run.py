"""Draws the losses and the validation score of a run of `t5keras finetune`. It needs matplotlib.

python examples/plot_run.py runs/tickets run.png
"""

import argparse
import json
import pathlib

from matplotlib.figure import Figure


def draw(records: list[dict[str, float]]) -> Figure:
    """Takes the lines of a model folder's `metrics.jsonl`."""
    figure = Figure((8, 2.7), dpi=110, layout="constrained")
    losses, scores = figure.subplots(1, 2, sharex=True)
    for name in dict.fromkeys(name for record in records for name in record):
        if name == "loss" or name.startswith("val_"):
            steps, values = zip(
                *((each["step"], each[name]) for each in records if name in each), strict=True
            )
            label, color = ("training", "0.55") if name == "loss" else (name.removeprefix("val_"), None)
            panel = losses if name.endswith("loss") else scores
            panel.plot(
                steps, values, "o-", markersize=4, color=color, label=label.replace("loss", "validation")
            )
    losses.set(title="Loss, in nats a token", yscale="log")
    scores.set(title="Validation score", ylim=(-4, 104))
    for panel in (losses, scores):
        panel.set_xlabel("step")
        panel.grid(color="0.92")
        if panel.lines:
            panel.legend(frameon=False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model_dir", type=pathlib.Path)
    parser.add_argument("picture", help="the file to write, such as run.png")
    args = parser.parse_args()
    lines = (args.model_dir / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    draw([json.loads(line) for line in lines]).savefig(args.picture)
