"""One log line and one update of the metrics for each call, written before its response is sent."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from fastapi import FastAPI
from starlette.routing import Match
from starlette.types import Message, Receive, Scope, Send

from multibio_cli.service.log import RequestLog
from multibio_cli.service.metrics import ServiceMetrics

LOG_FIELDS_KEY = "multibio.log_fields"
UNKNOWN_CALL = "unknown"
"""The name of a call that has no route. The URL is never logged: it may hold an id or a token."""
MAX_TEXT_LENGTH = 512
"""The limit on each logged value that may quote the client."""


def add_log_fields(scope: Scope, **fields: Any) -> None:
    """Add to the request's log line. A successful call is logged only if it has a `decision`."""
    scope[LOG_FIELDS_KEY].update(fields)


def summarize_failures(failures: Iterable[Mapping[str, Any]], side: str) -> list[dict[str, Any]]:
    """Return the log's `failures`. `side` is that of a failure that states none."""
    return [
        {
            "side": failure.get("side", side),
            "step": failure["step"]
            and failure["step"][:MAX_TEXT_LENGTH],  # a template states its own
            "reason": failure["reason"],
        }
        for failure in failures
    ]


class AuditMiddleware:
    """It wraps the whole of `app`, so it also sees the responses of `app`'s own middleware."""

    def __init__(self, app: FastAPI, log: RequestLog, metrics: ServiceMetrics) -> None:
        self._app = app
        self._log = log
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()
        call = self._find_call_name(scope)
        scope[LOG_FIELDS_KEY] = {}

        async def record_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                duration_seconds = time.perf_counter() - start_time
                self._record_call(call, message["status"], duration_seconds, scope)
            await send(message)

        await self._app(scope, receive, record_and_send)

    def _record_call(self, call: str, status: int, duration_seconds: float, scope: Scope) -> None:
        fields = scope[LOG_FIELDS_KEY]
        entry = {"call": call, "subject": None, "decision": "error", "status": status} | fields
        for key, value in entry.items():
            if isinstance(value, str) and len(value) > MAX_TEXT_LENGTH:
                entry[key] = value[:MAX_TEXT_LENGTH] + "..."
        self._metrics.record_call(entry, duration_seconds)
        if status >= 400 or "decision" in fields:
            self._log.write(entry)

    def _find_call_name(self, scope: Scope) -> str:
        for route in self._app.routes:
            match, _ = route.matches(scope)
            if match == Match.FULL:
                return getattr(route, "name", UNKNOWN_CALL)
        return UNKNOWN_CALL
