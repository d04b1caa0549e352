"""Runs the application in uvicorn, until a signal ends it."""

import asyncio
import os
import signal
import socket
import sys
from types import FrameType

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from t5keras.runtime.interrupts import INTERRUPTED
from t5keras.serving.limits import ARRIVAL_SECONDS, SHUTDOWN_SECONDS


class _Connection(H11Protocol):
    """uvicorn 0.58 waits for a request's headers for ever, so stalled clients would use up all sockets."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(ARRIVAL_SECONDS, self._close_if_idle, self.cycle)

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._timer = self.loop.call_later(ARRIVAL_SECONDS, self._close_if_idle, self.cycle)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self, last_request: object) -> None:
        if self.cycle is last_request:
            self.transport.close()


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own would end the process by the signal, and at a second Ctrl-C log each open request."""
        if sig == signal.SIGINT and self.should_exit:
            os._exit(INTERRUPTED)
        if sig == signal.SIGINT:
            os.write(2, b"Finishing the requests that have begun. Ctrl-C again ends at once.\n")
        self.should_exit = True


def serve(app: FastAPI, listener: socket.socket, name: str) -> None:
    # The access log would hold a URL's query, which may be a user's text.
    config = uvicorn.Config(
        app,
        log_level="error",
        access_log=False,
        http=_Connection,
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    server = _Server(config)
    signal.signal(signal.SIGTERM, server.handle_exit)  # Requests may come before uvicorn has set it.
    listener.listen(config.backlog)
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    print(f"Serving {name} at {url}. Try it at {url}/docs", file=sys.stderr, flush=True)
    server.run([listener])
