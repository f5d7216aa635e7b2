"""The request handlers. A handler's docstring is its description in the OpenAPI schema."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

from fastapi import Path, Query, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from multibio import Gallery, InputError, Model, NotEnrolled
from multibio_cli.service.audit import add_log_fields, summarize_failures
from multibio_cli.service.errors import create_shutdown_error
from multibio_cli.service.forms import Form
from multibio_cli.service.metrics import ServiceMetrics

TEMPLATE_MEDIA_TYPE = "application/octet-stream"
SUBJECT_DESCRIPTION = "The subject's id, percent-encoded."
Forget = Annotated[bool, Query(description="Also erase the id from the gallery's change log.")]


class Endpoints:
    """Reads each request on the event loop, and calls the model or the gallery on a worker."""

    def __init__(
        self, model: Model, gallery: Gallery | None, worker_count: int, metrics: ServiceMetrics
    ) -> None:
        self._model = model
        self._gallery = gallery
        self._executor = ThreadPoolExecutor(worker_count)
        self._metrics = metrics
        self.verify_form = Form(
            model.inputs, ("reference", "probe"), ("subject", "fmr", "require", "meta")
        )
        self.enroll_form = Form(model.inputs, ("sample",), ("subject", "force", "meta"))
        self.template_form = Form(model.inputs, ("sample",), ("meta",))
        self.identify_form = Form(
            model.inputs, ("probe",), ("top", "fpir", "fmr", "require", "meta")
        )

    async def get_health(self) -> dict[str, str]:
        """Report that the service is running."""
        return {"status": "ok"}

    async def get_metrics(self) -> Response:
        """Report decisions, failures to acquire, guard refusals and latency to Prometheus."""
        return Response(self._metrics.render_text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def verify_probe(self, request: Request) -> JSONResponse:
        """Verify a probe against a reference, or against an enrolled `subject`."""
        fields = await self.verify_form.read(request)
        reference = fields.pop("reference")
        subject = fields.pop("subject", None)
        if reference and subject is None:
            verify = partial(self._model.verify, reference)
        elif subject is not None and not reference:
            verify = partial(self._get_existing_gallery().verify, subject)
        else:
            raise InputError("send either a reference or a subject")
        result = await self._run_in_worker(verify, **fields)
        add_log_fields(
            request.scope,
            subject=result.record["claimed_subject"],
            decision=result.decision,
            score=result.score,
            threshold=result.threshold,
            reason=result.reason,
            failures=summarize_failures(result.evidence["missing"], "probe"),
            record=result.record,
        )
        return JSONResponse(vars(result))

    async def extract_template(self, request: Request) -> Response:
        """Extract a capture's templates, to send in a later call's `template` field."""
        fields = await self.template_form.read(request)
        template = await self._run_in_worker(self._model.template, **fields)
        add_log_fields(request.scope, decision="extracted")
        return Response(template.to_bytes(), media_type=TEMPLATE_MEDIA_TYPE)

    async def enroll_capture(self, request: Request) -> JSONResponse:
        """Enrol a capture under a `subject`."""
        fields = await self.enroll_form.read(request)
        subject = fields.pop("subject", "")
        enrolment = await self._run_in_worker(self._get_gallery().enroll, subject, **fields)
        add_log_fields(
            request.scope,
            subject=enrolment.subject,
            decision=enrolment.outcome,
            failures=summarize_failures(enrolment.failures, "sample"),
        )
        return JSONResponse(enrolment._asdict())

    async def identify_probe(self, request: Request) -> JSONResponse:
        """Search the gallery for the subject of a probe."""
        fields = await self.identify_form.read(request)
        identification = await self._run_in_worker(self._get_existing_gallery().identify, **fields)
        add_log_fields(
            request.scope,
            subject=identification.subject,
            decision=identification.decision,
            reason=identification.reason,
            failures=summarize_failures(identification.missing, "probe"),
            record=identification.record,
        )
        return JSONResponse(asdict(identification))

    async def list_subjects(self) -> JSONResponse:
        """List the enrolled subjects and their sample counts."""
        gallery = self._get_gallery()
        if not gallery.path.exists():
            return JSONResponse({"subjects": {}})
        return JSONResponse({"subjects": await self._run_in_worker(gallery.subjects)})

    async def remove_by_path(
        self,
        request: Request,
        subject: Annotated[str, Path(description=SUBJECT_DESCRIPTION)],
        forget: Forget = False,
    ) -> JSONResponse:
        """Remove a subject, and erase its templates."""
        _validate_query(request, ("forget",))
        return await self._remove_subject(request, subject, forget)

    async def remove_by_query(
        self,
        request: Request,
        subject: Annotated[str, Query(description=SUBJECT_DESCRIPTION)],
        forget: Forget = False,
    ) -> JSONResponse:
        """Remove a subject whose id, such as .., clients and proxies would rewrite in a path."""
        _validate_query(request, ("subject", "forget"))
        return await self._remove_subject(request, subject, forget)

    async def _remove_subject(self, request: Request, subject: str, forget: bool) -> JSONResponse:
        add_log_fields(request.scope, subject=None if forget else subject)
        gallery = self._get_existing_gallery()
        sample_count = await self._run_in_worker(gallery.remove, subject, forget=forget)
        add_log_fields(request.scope, decision="removed")
        return JSONResponse({"removed": [subject], "samples": sample_count})

    async def _run_in_worker(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        future = self._executor.submit(function, *args, **kwargs)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError as error:
            raise create_shutdown_error(has_started=not future.cancel()) from error

    def _get_gallery(self) -> Gallery:
        if self._gallery is None:
            raise HTTPException(404, "the service was started without --gallery")
        return self._gallery

    def _get_existing_gallery(self) -> Gallery:
        """The gallery's file does not exist before the first enrolment."""
        gallery = self._get_gallery()
        if not gallery.path.exists():
            raise NotEnrolled("no subject is enrolled")
        return gallery


def _validate_query(request: Request, valid_names: tuple[str, ...]) -> None:
    """Reject unknown and repeated query parameters.

    Otherwise the unencoded id `ann?b` would remove `ann`, and a misspelt `forget` would be ignored.
    """
    for name in request.query_params:
        if name not in valid_names:
            raise InputError(
                f"no query parameter is named {name!r}; choose from {', '.join(valid_names)}, "
                "and percent-encode the id"
            )
        if len(request.query_params.getlist(name)) > 1:
            raise InputError(f"'{name}' is given twice")
