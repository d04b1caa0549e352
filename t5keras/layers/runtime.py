"""Who is to run the graph that is being traced. Each is fastest at another form of the same decoding step."""

import contextlib
import contextvars
import os
import pathlib
from collections.abc import Iterator
from typing import Literal

# The first three are TensorFlow's own kernels.
Runtime = Literal["onednn", "onednn-avx512", "eigen", "xla", "litert"]


def _tensorflow_kernels() -> Runtime:
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "1":
        return "eigen"
    cpu = pathlib.Path("/proc/cpuinfo")
    return "onednn-avx512" if cpu.exists() and b"avx512f" in cpu.read_bytes() else "onednn"


_DEFAULT = _tensorflow_kernels()
_runtime: contextvars.ContextVar[Runtime] = contextvars.ContextVar("runtime", default=_DEFAULT)


def runtime() -> Runtime:
    return _runtime.get()


@contextlib.contextmanager
def tracing_for(name: Runtime) -> Iterator[None]:
    token = _runtime.set(name)
    try:
        yield
    finally:
        _runtime.reset(token)
