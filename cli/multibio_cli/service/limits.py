"""The resource limits of the service."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ServiceLimits:
    worker_count: int
    queue_size: int
    """The maximum number of requests that wait for a worker."""
    max_request_bytes: int
    read_timeout_seconds: float
    shutdown_timeout_seconds: int
