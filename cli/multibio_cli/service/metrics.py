"""The Prometheus metrics. Every label value comes from the code or the model, never a request."""

from itertools import product
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, generate_latest

from multibio import Model, Reason

DECIDING_CALLS = ("verify", "identify")
DECISIONS = ("accept", "reject", "none")
NON_ACQUISITION_REASONS = (Reason.MISSING, Reason.VETOED, Reason.CLASH)
LATENCY_BUCKETS_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class ServiceMetrics:
    def __init__(self, model: Model) -> None:
        registry = self._registry = CollectorRegistry()
        self._requests = Counter(
            "multibio_requests", "Requests, by HTTP status.", ["call", "status"], registry=registry
        )
        self._latency = Histogram(
            "multibio_request_duration_seconds",
            "The time from a request's headers to its response, with the upload and the queue.",
            ["call"],
            buckets=LATENCY_BUCKETS_SECONDS,
            registry=registry,
        )
        self._decisions = Counter(
            "multibio_decisions",
            "Verifications and identifications.",
            ["call", "decision"],
            registry=registry,
        )
        self._failures_to_acquire = Counter(
            "multibio_failures_to_acquire",
            "Calls in which a step failed on an uploaded sample.",
            ["call", "reason"],
            registry=registry,
        )
        self._guard_refusals = Counter(
            "multibio_guard_refusals",
            "Calls in which a guard withheld evidence.",
            ["call", "guard"],
            registry=registry,
        )
        Info("multibio_model", "The model that is served.", registry=registry).info(
            {key: model.provenance[key] for key in ("graph", "sha256", "multibio")}
        )
        # A series that starts at 1 hides its first event from `increase`.
        for call, decision in product(DECIDING_CALLS, DECISIONS):
            self._decisions.labels(call, decision)
        for call, guard in product(DECIDING_CALLS, model.policy.guards):
            self._guard_refusals.labels(call, guard.name)
        for call, reason in product([*DECIDING_CALLS, "enroll", "template"], Reason):
            if reason not in (*NON_ACQUISITION_REASONS, Reason.UNREADABLE):
                self._failures_to_acquire.labels(call, reason)

    def record_call(self, entry: dict[str, Any], duration_seconds: float) -> None:
        """`entry` is the call's log line."""
        call = entry["call"]
        self._requests.labels(call, entry["status"]).inc()
        self._latency.labels(call).observe(duration_seconds)
        if record := entry.get("record"):
            self._decisions.labels(call, entry["decision"]).inc()
            for guard in {step["guard"] for step in record["steps"] if step["step"] == "guard"}:
                self._guard_refusals.labels(call, guard).inc()
        reasons = {
            failure["reason"]
            for failure in entry.get("failures", ())
            if failure["side"] != "reference" or entry["subject"] is None  # not an enrolled sample
        }
        for reason in reasons.difference(NON_ACQUISITION_REASONS):
            self._failures_to_acquire.labels(call, reason).inc()

    def render_text(self) -> bytes:
        return generate_latest(self._registry)
