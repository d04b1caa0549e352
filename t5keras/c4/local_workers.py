"""Gives Beam's local runner worker processes that end cleanly with the run."""

import contextlib
import logging
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import SubprocessSDKEnvironment
from grpc._server import _Server

from t5keras.errors import InputError


@contextlib.contextmanager
def runner_with_processes() -> Iterator[FnApiRunner]:
    """When a worker ends early, each of Beam 2.78's threads prints a traceback. This gives one message."""
    log, endings = logging.getLogger("apache_beam.runners"), []
    level, hook = log.level, threading.excepthook
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(lifeline := os.path.join(folder, "running"))
        script = os.path.join(os.path.dirname(__file__), "worker.py")
        words = [sys.executable, script, str(os.getpid()), lifeline]
        command = f"exec {shlex.join(words)}" if os.name == "posix" else subprocess.list2cmdline(words)
        log.setLevel(logging.CRITICAL)
        threading.excepthook = lambda failure: endings.append(str(failure.exc_value))
        try:
            with _cut_at_interrupt(lifeline), _on_loopback():
                yield FnApiRunner(default_environment=SubprocessSDKEnvironment.from_command_string(command))
        except Exception as error:
            if not (exits := [text for text in endings if text.startswith("Worker subprocess exited")]):
                raise
            raise InputError(
                f"{exits[0]}. If it ran out of memory, lower --workers. Run the command again to go on."
            ) from error
        finally:
            log.setLevel(level)
            threading.excepthook = hook


@contextlib.contextmanager
def _on_loopback() -> Iterator[None]:
    """Beam 2.78 listens for its local workers on every interface, and trusts whoever connects."""
    add_port = _Server.add_insecure_port
    _Server.add_insecure_port = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))
    try:
        yield
    finally:
        _Server.add_insecure_port = add_port


@contextlib.contextmanager
def _cut_at_interrupt(lifeline: str) -> Iterator[None]:
    """An interrupted runner waits for its workers, which would first clean all their files."""

    def interrupt(*_: Any) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(lifeline)
        raise KeyboardInterrupt

    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
