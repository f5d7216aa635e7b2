"""The mapping from exceptions to HTTP responses. Server paths appear only on standard error."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Scope

from multibio import Failure, Gallery, InputError, Model, NotEnrolled, PluginError, Reason
from multibio_cli.service.audit import add_log_fields

STATUS_DESCRIPTIONS = {
    400: "The input is invalid.",
    401: "The token is missing or wrong.",
    404: "The subject is not enrolled, or the gallery is empty or absent.",
    408: "The upload stalled, or is too slow.",
    409: "The capture conflicts with the enrolled subjects.",
    413: "The request is too large.",
    422: "No template, or a refused capture: see `reason`, `measure`, `value` and `limit`.",
    500: "Internal error; the service's standard error has the cause.",
    503: "The queue is full, or the service is shutting down. Nothing was changed.",
    504: "The service shut down while it ran the request, which may have taken effect.",
}
SERVER_ERROR_DETAIL = "internal error; the service's standard error has the cause"
TEMPLATE_ERROR_DETAIL = (
    "a template does not fit this model's components; extract it again with POST /template"
)
EXTRACTION_ERROR_PATTERN = re.compile(r"\), on (reference|probe|sample): ")
"""It matches the message of a component that failed on an uploaded file."""
CLOSE_CONNECTION_HEADERS = {"Connection": "close"}
ABSOLUTE_PATH_PATTERN = re.compile(
    r"""
    (?<![^\s'"(=\[])            # at the start, or after a space, a quote, a bracket or =
    (?:[A-Za-z]:[\\/]|\\\\|/)   # a drive, a UNC prefix or the root directory
    [^\s'"][^'":,;)\n]*         # up to the next delimiter
    """,
    re.VERBOSE,
)


class ErrorTranslator:
    """Chooses an exception's status and `detail`. An error in a server file is a server error."""

    def __init__(self, model: Model, gallery: Gallery | None) -> None:
        self._gallery_prefix = f"{gallery.path}: " if gallery else None
        self._component_files = _list_component_files(model)

    def get_status(self, error: Exception) -> int:
        if isinstance(error, Failure):
            return 409 if error.reason == Reason.CLASH else 422
        if isinstance(error, NotEnrolled):
            return 404
        if isinstance(error, InputError) and not self._is_server_fault(error):
            return 400
        return 500

    def get_detail(self, error: Exception) -> str:
        if self.get_status(error) == 500:
            return SERVER_ERROR_DETAIL
        message = str(error).removeprefix(self._gallery_prefix or "")
        if not isinstance(error, NotEnrolled):  # it quotes the client's id, which may have slashes
            message = ABSOLUTE_PATH_PATTERN.sub("<path>", message)
        return message.encode(errors="backslashreplace").decode()

    def _is_server_fault(self, error: InputError) -> bool:
        """Clients send no paths, so an error about a file on disk is the server's."""
        message = str(error)
        if self._gallery_prefix and message.startswith(self._gallery_prefix):
            return True
        if any(f"{path}: " in message for path in self._component_files):
            return True
        cause = error.__cause__
        while cause and not isinstance(cause, OSError):
            cause = cause.__cause__
        return cause is not None


def is_template_error(error: Exception) -> bool:
    """Return whether a request's template, if it has one, may have caused a component's `error`."""
    return isinstance(error, PluginError) and not EXTRACTION_ERROR_PATTERN.search(str(error))


def create_error_response(
    scope: Scope,
    status: int,
    detail: str,
    headers: Mapping[str, str] | None = None,
    extra_fields: Mapping[str, Any] | None = None,
) -> JSONResponse:
    """Create the response, and log its `detail` unless that may quote an id to be forgotten."""
    may_quote_id = scope["method"] == "DELETE" and status in (400, 404)
    add_log_fields(scope, reason=STATUS_DESCRIPTIONS[status] if may_quote_id else detail)
    return JSONResponse({**(extra_fields or {}), "detail": detail}, status, headers)


def create_shutdown_error(has_started: bool) -> HTTPException:
    """Create the error for a request that the shutdown timeout cancels."""
    if has_started:
        detail = "the service shut down while it ran this request, which may have taken effect"
        return HTTPException(504, detail, CLOSE_CONNECTION_HEADERS)
    detail = "the service is shutting down; nothing was changed"
    return HTTPException(503, detail, CLOSE_CONNECTION_HEADERS)


def _list_component_files(model: Model) -> list[Path]:
    """List the files, such as network weights, that the parameters of `model` refer to."""
    files: list[Path] = []
    for node in model.policy.nodes:
        parameters = getattr(node.component, "__dict__", {})
        files.extend(value for value in parameters.values() if isinstance(value, Path))
    return files
