"""Who is to run the graph that is being traced. Each is fastest at another form of the same decoding step."""

import contextlib
import contextvars
import os
from collections.abc import Iterator
from typing import Literal

Runtime = Literal["onednn", "eigen", "xla", "litert"]  # The first two are TensorFlow's own kernels.

_runtime: contextvars.ContextVar[Runtime] = contextvars.ContextVar(
    "runtime", default="onednn" if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1" else "eigen"
)


def runtime() -> Runtime:
    return _runtime.get()


@contextlib.contextmanager
def tracing_for(name: Runtime) -> Iterator[None]:
    token = _runtime.set(name)
    try:
        yield
    finally:
        _runtime.reset(token)
