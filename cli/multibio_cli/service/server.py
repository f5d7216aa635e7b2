"""The HTTP server: uvicorn, with a timeout on request headers and a bounded shutdown."""

import asyncio
import logging
import os
import signal
import socket
from functools import partial
from typing import Any, NoReturn

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import HANDLED_SIGNALS

from multibio import InputError
from multibio_cli.service.limits import ServiceLimits
from multibio_cli.service.log import RequestLog

MAX_PENDING_CONNECTIONS = 1024


class TimeoutProtocol(HttpToolsProtocol):
    """Closes a connection that sends no complete headers, or reads no response, in the timeout.

    uvicorn's own keep-alive timeout starts only after a response, and any byte cancels it.
    """

    def __init__(self, timeout_seconds: float, **options: Any) -> None:
        super().__init__(**options)
        self._timeout_seconds = timeout_seconds

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._start_timer()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _start_timer(self) -> None:
        self._timer = self.loop.call_later(self._timeout_seconds, self._handle_timeout)

    def _handle_timeout(self) -> None:
        is_request_running = self.cycle is not None and not self.cycle.response_complete
        if is_request_running and not self.flow.write_paused:
            self._start_timer()
        else:
            self.transport.abort()


def create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=MAX_PENDING_CONNECTIONS
        )
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(
    app: ASGIApp,
    listener: socket.socket,
    limits: ServiceLimits,
    log: RequestLog,
    root_path: str,
    banner: str,
) -> NoReturn:
    """Print `banner`, serve until a signal arrives, and exit the process."""
    # A logging handler that wrote to a full pipe itself would block the event loop.
    handler: logging.Handler = logging.StreamHandler(log.error_stream)
    logging.basicConfig(format="note: %(message)s", handlers=[handler], force=True)
    logging.captureWarnings(True)
    protocol: Any = partial(TimeoutProtocol, limits.read_timeout_seconds)
    config = uvicorn.Config(
        app,
        root_path=root_path,
        http=protocol,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=limits.shutdown_timeout_seconds,
    )
    server = uvicorn.Server(config)
    # After its shutdown uvicorn raises the signal again, which must not end the process yet.
    for signal_number in HANDLED_SIGNALS:
        signal.signal(signal_number, server.handle_exit)
    log.error_stream.write(banner)
    server.run([listener])
    log.wait_for_writes()
    os._exit(0)  # a normal exit joins the threads, and one may be stuck in a plugin or a write
