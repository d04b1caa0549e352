import os
import sys
import termios
import types

import pytest

from t5keras.experiments import progress


def show_steps(monkeypatch, seconds):
    """Runs the first steps of 1,000, of 100 tokens each, which end at the given times."""
    clock = types.SimpleNamespace()
    monkeypatch.setattr(progress, "time", clock)
    shown = progress.Progress(steps=1000, steps_per_epoch=500)
    for step, now in enumerate(seconds, 1):
        clock.monotonic = lambda now=now: now
        shown.update(step, 0.5, 100 * step)
    return shown


def test_a_log_gets_few_plain_lines_with_a_pace_that_ignores_the_slow_first_step(monkeypatch, capsys):
    show_steps(monkeypatch, [100, 105, 110, 115, 120])
    assert capsys.readouterr() == ("", "epoch 1/2  step 4/1000  loss 0.500  20 tokens/s  1:23:00 left\n")


@pytest.fixture
def terminal():
    """Returns a terminal to write to, and a function that returns what it was sent."""
    screen, device = os.openpty()
    with open(device, "w", encoding="utf-8") as file, open(screen, "rb", buffering=0) as sent:

        def read():
            print(file=file, end="\0", flush=True)
            return b"".join(iter(lambda: sent.read(1), b"\0")).decode()

        yield file, read


def test_a_terminal_gets_a_bar_below_the_lines_that_stay_and_it_is_erased_in_the_end(monkeypatch, terminal):
    file, read = terminal
    termios.tcsetwinsize(file, (24, 80))
    monkeypatch.setattr(sys, "stderr", file)
    shown = show_steps(monkeypatch, [0, 1, 2])
    shown.say("Saved.")
    shown.update(1000, loss=0.5, tokens=100_000)
    before, after = read().split("\r\n")
    assert before.endswith(" \rSaved.")
    assert after.startswith("\repoch 1/2  step 3/1000  loss 0.500  100 tokens/s  16:37 left  |")
    assert after.endswith(" \r")


def test_a_terminal_of_no_size_gets_the_lines_of_a_log(monkeypatch, terminal):
    file, read = terminal
    monkeypatch.setattr(sys, "stderr", file)
    show_steps(monkeypatch, [100, 105, 110, 115, 120])
    assert read() == "epoch 1/2  step 4/1000  loss 0.500  20 tokens/s  1:23:00 left\r\n"
