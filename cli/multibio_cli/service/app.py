"""The ASGI application: its routes, its middleware and its error handlers."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from fastapi.telemetry import TelemetryConfig
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from multibio import Failure, Gallery, Model, MultibioError
from multibio_cli.service.admission import METRICS_PATH, AdmissionMiddleware
from multibio_cli.service.audit import AuditMiddleware, add_log_fields, summarize_failures
from multibio_cli.service.docs_page import CONTENT_SECURITY_POLICY, render_docs_page
from multibio_cli.service.endpoints import TEMPLATE_MEDIA_TYPE, Endpoints
from multibio_cli.service.errors import (
    STATUS_DESCRIPTIONS,
    TEMPLATE_ERROR_DETAIL,
    ErrorTranslator,
    create_error_response,
    is_template_error,
)
from multibio_cli.service.forms import HAS_TEMPLATE_KEY, Form
from multibio_cli.service.limits import ServiceLimits
from multibio_cli.service.log import RequestLog
from multibio_cli.service.metrics import ServiceMetrics

SECURITY_SCHEMES = {"token": {"type": "http", "scheme": "bearer"}}
NO_TELEMETRY = TelemetryConfig(
    tracing=False, metrics=False, logs=False, operation_spans=False, auto_configure=False
)
"""FastAPI would send URLs, which hold subjects' ids, to any OpenTelemetry exporter on the host."""
LOG_DECISION_BY_STATUS = {408: "timeout", 503: "cancelled", 504: "interrupted"}
"""The log's `decision` for a request that did not complete."""


def create_app(
    model: Model,
    gallery: Gallery | None,
    token: str,
    limits: ServiceLimits,
    log: RequestLog,
    root_path: str,
) -> ASGIApp:
    app = FastAPI(
        title="multibio",
        version=version("multibio"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry=NO_TELEMETRY,
    )
    app.add_middleware(AdmissionMiddleware, token, limits)
    metrics = ServiceMetrics(model)
    _add_routes(app, Endpoints(model, gallery, limits.worker_count, metrics))
    _add_error_handlers(app, ErrorTranslator(model, gallery), log)
    docs_page = render_docs_page(app.openapi(), root_path)

    @app.get("/docs", name="docs", include_in_schema=False)
    async def get_docs() -> HTMLResponse:
        return HTMLResponse(docs_page, headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})

    app.openapi().setdefault("components", {})["securitySchemes"] = SECURITY_SCHEMES
    return AuditMiddleware(app, log, metrics)


def _add_routes(app: FastAPI, endpoints: Endpoints) -> None:
    def add_route(
        method: str,
        path: str,
        name: str,
        endpoint: Callable[..., Any],
        form: Form | None = None,
        media_type: str | None = None,
    ) -> None:
        """`name` is the log's `call`, and the prefix of the schema's operation id.

        `media_type` is that of a successful response that is not JSON.
        """
        responses: dict[int | str, dict[str, Any]] = {
            code: {"description": text} for code, text in STATUS_DESCRIPTIONS.items()
        }
        if media_type:
            responses[200] = {"content": {media_type: {}}}
        operation: dict[str, Any] = {"security": [{"token": []}]}
        if form:
            operation["requestBody"] = form.build_openapi_request_body()
        app.add_api_route(
            path,
            endpoint,
            methods=[method],
            name=name,
            response_class=Response if media_type else JSONResponse,
            responses=responses,
            openapi_extra=operation,
        )

    app.add_api_route("/health", endpoints.get_health, name="health")
    add_route("POST", "/verify", "verify", endpoints.verify_probe, endpoints.verify_form)
    add_route(
        "POST",
        "/template",
        "template",
        endpoints.extract_template,
        endpoints.template_form,
        TEMPLATE_MEDIA_TYPE,
    )
    add_route("POST", "/enroll", "enroll", endpoints.enroll_capture, endpoints.enroll_form)
    add_route("POST", "/identify", "identify", endpoints.identify_probe, endpoints.identify_form)
    add_route("GET", METRICS_PATH, "metrics", endpoints.get_metrics, media_type="text/plain")
    add_route("GET", "/subjects", "subjects", endpoints.list_subjects)
    add_route("DELETE", "/subjects/{subject:path}", "remove", endpoints.remove_by_path)
    add_route("DELETE", "/subjects", "remove", endpoints.remove_by_query)


def _add_error_handlers(app: FastAPI, translator: ErrorTranslator, log: RequestLog) -> None:
    @app.exception_handler(Failure)
    async def handle_failure(request: Request, failure: Failure) -> JSONResponse:
        failures = summarize_failures([{"step": None, "reason": failure.reason}], "sample")
        add_log_fields(request.scope, decision=failure.reason, failures=failures)
        status, detail = translator.get_status(failure), translator.get_detail(failure)
        extra_fields = failure.values | {"reason": failure.reason}
        return create_error_response(request.scope, status, detail, extra_fields=extra_fields)

    @app.exception_handler(MultibioError)
    @app.exception_handler(Exception)
    async def handle_error(request: Request, error: Exception) -> JSONResponse:
        status, detail = translator.get_status(error), translator.get_detail(error)
        if status == 500:  # the message may hold paths or sample data, so it is not logged
            log.error_stream.write(f"error: {error!r}\n")
            add_log_fields(request.scope, error=type(error).__name__)
        if request.scope.get(HAS_TEMPLATE_KEY) and is_template_error(error):
            status, detail = 400, TEMPLATE_ERROR_DETAIL
        return create_error_response(request.scope, status, detail)

    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> JSONResponse:
        if decision := LOG_DECISION_BY_STATUS.get(error.status_code):
            add_log_fields(request.scope, decision=decision)
        return create_error_response(request.scope, error.status_code, error.detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(request: Request, _: ClientDisconnect) -> JSONResponse:
        add_log_fields(request.scope, decision="disconnected")
        return create_error_response(request.scope, 400, "the client disconnected")

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_parameter(
        request: Request, error: RequestValidationError
    ) -> JSONResponse:
        first_error = error.errors()[0]
        detail = f"'{first_error['loc'][-1]}': {first_error['msg']}"
        return create_error_response(request.scope, 400, detail)
