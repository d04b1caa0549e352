"""What every request passes before its route: the key, the host, and the limits of its body."""

import asyncio
import contextlib
import dataclasses
import hmac
import ipaddress
import urllib.parse

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from t5keras.serving import KEY_VARIABLE
from t5keras.serving.limits import ARRIVAL_SECONDS
from t5keras.serving.refusals import Refusal, as_refusal

_OPEN_PATHS = ("/health", "/docs", "/openapi.json")


@dataclasses.dataclass(frozen=True)
class Guard:
    """An ASGI middleware. It answers any error, and reads a body whole, within a time limit.

    Attributes:
        key: What a client must send as its bearer token, if anything.
        only_local_names: Refuses a `Host` of the web, by which a browser's page could reach a local server.
    """

    app: ASGIApp
    max_body_bytes: int
    key: str | None
    only_local_names: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, messages, has_begun = Headers(scope=scope), list[Message](), False

        async def replay() -> Message:
            return messages.pop() if messages else await receive()

        async def answer(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            if scope["path"] not in _OPEN_PATHS:
                self._check_sender(headers)
            messages.append(await self._read_body(headers, receive))
            await self.app(scope, replay, answer)
        except Exception as error:
            response = as_refusal(error).response()
            if not has_begun:
                await response(scope, receive, send)

    def _check_sender(self, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(token.strip().encode("latin-1"), (self.key or "").encode())
        if self.key and not (scheme.lower() == "bearer" and is_right):
            raise Refusal(401, "invalid_api_key", "Send this server's key as `Authorization: Bearer KEY`.")
        if self.only_local_names and not _is_local(headers.get("host", "localhost")):
            raise Refusal(
                403,
                "invalid_host",
                f"Without a key, this server answers only to localhost. Behind a proxy, start it with "
                f"{KEY_VARIABLE} set, or with --no-api-key.",
            )

    async def _read_body(self, headers: Headers, receive: Receive) -> Message:
        body = bytearray()
        message: Message = {"more_body": True}
        self._check_size(int(headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(ARRIVAL_SECONDS):
                while message.get("more_body"):
                    message = await receive()
                    body += message.get("body", b"")
                    self._check_size(len(body))
        except TimeoutError:
            raise Refusal(
                408, "timeout", f"The body did not arrive within {ARRIVAL_SECONDS} seconds."
            ) from None
        if body and headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "invalid_content_type", "Send JSON, with `Content-Type: application/json`.")
        return {**message, "body": bytes(body)}

    def _check_size(self, size: int) -> None:
        if size > self.max_body_bytes:
            raise Refusal(
                413, "limit_exceeded", f"The body is over the limit of {self.max_body_bytes:,} bytes."
            )


def _is_local(host: str) -> bool:
    with contextlib.suppress(ValueError):
        name = urllib.parse.urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    return False
