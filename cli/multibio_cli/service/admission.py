"""Admission control: each request's token, size and upload rate, and the length of the queue."""

import asyncio
import hmac

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from multibio_cli.service.errors import (
    CLOSE_CONNECTION_HEADERS,
    create_error_response,
    create_shutdown_error,
)
from multibio_cli.service.limits import ServiceLimits

PUBLIC_PATHS = ("/health", "/docs", "/openapi.json")
"""These need no token, and return no personal data."""
METRICS_PATH = "/metrics"
"""It needs the token, and is served even if the queue is full."""
MIN_UPLOAD_BYTES_PER_SECOND = 10_000


class AdmissionMiddleware:
    """ASGI middleware that rejects a request before or while its body is read."""

    def __init__(self, app: ASGIApp, token: str, limits: ServiceLimits) -> None:
        self._app = app
        self._token = token.encode()
        self._limits = limits
        self._active_request_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix(scope["root_path"])
        if path in PUBLIC_PATHS:
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            self._check_token(headers)
            _check_size(int(headers.get("content-length", 0)), self._limits)
            if path != METRICS_PATH:
                self._check_capacity()
        except HTTPException as error:
            response = create_error_response(scope, error.status_code, error.detail, error.headers)
            return await response(scope, receive, send)
        self._active_request_count += 1
        try:
            await self._app(scope, LimitedReceiver(receive, self._limits), send)
        finally:
            self._active_request_count -= 1

    def _check_token(self, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_token_valid = hmac.compare_digest(token.encode("latin-1"), self._token)
        if scheme.lower() != "bearer" or not is_token_valid:
            detail = "send the header 'Authorization: Bearer TOKEN'"
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    def _check_capacity(self) -> None:
        capacity = self._limits.worker_count + self._limits.queue_size
        if self._active_request_count >= capacity:
            detail = f"the queue is full: the limit is {capacity} concurrent request(s)"
            raise HTTPException(503, detail, {"Retry-After": "1"})


class LimitedReceiver:
    """An ASGI `receive` that raises `HTTPException` for a body that is too large or too slow.

    Each chunk extends the deadline by its duration at `MIN_UPLOAD_BYTES_PER_SECOND`, up to the read
    timeout from now. So stalled and trickling uploads expire, and a slow but steady one does not.
    """

    def __init__(self, receive: Receive, limits: ServiceLimits) -> None:
        self._receive = receive
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.time() + limits.read_timeout_seconds
        self._byte_count = 0

    async def __call__(self) -> Message:
        timeout_seconds = self._limits.read_timeout_seconds
        try:
            async with asyncio.timeout_at(self._deadline):
                message = await self._receive()
        except TimeoutError as error:
            detail = (
                f"the upload stalled, or fell {timeout_seconds:g} s behind a rate of "
                f"{MIN_UPLOAD_BYTES_PER_SECOND:,} bytes per second"
            )
            raise HTTPException(408, detail, CLOSE_CONNECTION_HEADERS) from error
        except asyncio.CancelledError as error:
            raise create_shutdown_error(has_started=False) from error
        chunk_size = len(message.get("body", b""))
        self._byte_count += chunk_size  # a chunked body has no Content-Length
        _check_size(self._byte_count, self._limits)
        extended_deadline = self._deadline + chunk_size / MIN_UPLOAD_BYTES_PER_SECOND
        self._deadline = min(extended_deadline, self._loop.time() + timeout_seconds)
        return message


def _check_size(byte_count: int, limits: ServiceLimits) -> None:
    if byte_count > limits.max_request_bytes:
        detail = (
            f"the request has at least {byte_count:,} bytes; "
            f"the limit is {limits.max_request_bytes:,}"
        )
        raise HTTPException(413, detail)
