import sys
import types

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


def test_a_terminal_gets_one_line_that_is_erased_in_the_end(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    show_steps(monkeypatch, [0, 1, 2]).clear()
    err = capsys.readouterr().err
    assert "\repoch 1/2  step 3/1000  loss 0.500  100 tokens/s  16:37 left\r" in err
    assert "\n" not in err
    assert err.endswith(" \r")
