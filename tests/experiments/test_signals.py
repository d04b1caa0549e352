import signal

import pytest

from t5keras.experiments.signals import deferred_signals


def test_the_first_ctrl_c_is_noted_aloud_and_the_second_acts_at_once(capsys):
    received, before = [], signal.getsignal(signal.SIGINT)
    with deferred_signals(received):
        signal.raise_signal(signal.SIGINT)
        assert received == [signal.SIGINT]
        assert "Ctrl-C again stops at once" in capsys.readouterr().err
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) is before
