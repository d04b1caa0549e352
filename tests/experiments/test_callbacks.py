import math
import sys
import types

import keras
import pytest

from t5keras.errors import InputError
from t5keras.experiments import progress
from t5keras.experiments.splits import Split
from t5keras.experiments.stopping import FailOnDivergence
from t5keras.experiments.validation import KeepBestEpoch, exact_match

SPLIT = Split(["1", "2", "3", "4"], ["a", "b", "c", "d"])


class Scripted:
    """Stands in for a model: it has one weight, and says what it is told to."""

    def __init__(self, outputs=()):
        self.outputs = outputs
        self.trainable_weights = [keras.Variable(0.0)]

    def generate(self, inputs, verbose):
        return list(self.outputs)


def test_exact_match_ignores_white_space_but_not_case():
    split = Split(["1", "2", "3", "4"], ["a  b ", "a\nb", "A b", "ab"])
    assert exact_match(Scripted(["a b"] * 4), split) == 50


@pytest.mark.parametrize(
    ("epochs", "best"),
    [
        ([("axxx", 0.9), ("abcx", 0.8), ("abxx", 0.1)], 2),
        ([("abxx", 0.9), ("abxx", 0.5), ("xxcd", 0.7)], 2),
        ([("xxxx", 0.3), ("xxxx", 0.5), ("xxxx", 0.4)], 1),
        ([("xxxx", 0.3), ("axxx", 0.5), ("abcd", 0.9)], 3),
    ],
)
def test_the_epoch_kept_has_the_most_matches_and_then_the_least_loss(epochs, best):
    model, keeper = Scripted(), KeepBestEpoch(SPLIT)
    keeper.set_model(model)
    for index, (model.outputs, loss) in enumerate(epochs):
        model.trainable_weights[0].assign(index + 1.0)
        keeper.on_epoch_end(index, {"val_loss": loss})
    keeper.on_train_end()
    assert keeper.best.number == model.trainable_weights[0].numpy() == best


def test_weights_ruined_by_the_last_step_are_noticed():
    model, guard = Scripted(), FailOnDivergence()
    guard.set_model(model)
    guard.on_train_batch_end(0, {"loss": 1.0})
    model.trainable_weights[0].assign(math.nan)
    with pytest.raises(InputError, match="weights became nan or infinite at step 1"):
        guard.on_train_end()


def show_steps(monkeypatch, seconds):
    """Runs the first steps of 1,000, which end at the given times."""
    clock = types.SimpleNamespace()
    monkeypatch.setattr(progress, "time", clock)
    shown = progress.Progress(epochs=2, steps=1000)
    shown.on_epoch_begin(0)
    for step, now in enumerate(seconds):
        clock.monotonic = lambda now=now: now
        shown.on_train_batch_end(step, {"loss": 0.5})
    return shown


def test_a_log_gets_few_plain_lines_with_a_time_left_that_ignores_the_slow_first_step(monkeypatch, capsys):
    show_steps(monkeypatch, [100, 105, 110, 115, 120])
    assert capsys.readouterr() == ("", "epoch 1/2  step 4/1000  loss 0.500  1:23:00 left\n")  # 996 × 5 s.


def test_a_terminal_gets_one_line_that_is_erased_in_the_end(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    show_steps(monkeypatch, [0, 1, 2]).clear()
    err = capsys.readouterr().err
    assert "\repoch 1/2  step 3/1000  loss 0.500  16:37 left\r" in err
    assert "\n" not in err
    assert err.endswith(" \r")
