"""The service's output. A full, closed or unread stream never fails or blocks a request."""

import json
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import UTC, datetime
from threading import Semaphore
from typing import Any, TextIO

WRITE_TIMEOUT_SECONDS = 0.5
MAX_PENDING_LINES = 10_000


class BackgroundStream:
    """Writes to `stream` on its own thread, and reports each outage once, to `error_stream`."""

    def __init__(self, stream: TextIO | None, error_stream: BackgroundStream | None = None) -> None:
        self._stream = stream
        self._error_stream = error_stream
        self._executor = ThreadPoolExecutor(1)
        self._capacity = Semaphore(MAX_PENDING_LINES)
        self._last_write: Future[None] = Future()
        self._last_write.set_result(None)
        self._is_failing = False

    def write(self, line: str) -> None:
        """Return once `line` is written, or at once if earlier lines are still pending."""
        if not self._capacity.acquire(blocking=False):
            self._report_outage(f"{MAX_PENDING_LINES:,} lines are unread")
            return
        is_stalled = not self._last_write.done()
        self._last_write = self._executor.submit(self._write_now, line)
        if not is_stalled:
            self.wait_for_writes()

    def wait_for_writes(self) -> None:
        """Wait for the pending lines, for at most `WRITE_TIMEOUT_SECONDS`."""
        wait([self._last_write], WRITE_TIMEOUT_SECONDS)

    def _write_now(self, line: str) -> None:
        try:
            if self._stream is None:
                raise OSError("the stream is closed")
            self._stream.write(line)
            self._stream.flush()
            self._is_failing = False
        except OSError as error:
            self._report_outage(error.strerror or str(error))
        finally:
            self._capacity.release()

    def _report_outage(self, cause: str) -> None:
        was_failing = self._is_failing
        self._is_failing = True
        if self._error_stream and not was_failing:
            self._error_stream.write(
                f"note: the log cannot be written to standard output ({cause}); requests are "
                "still served, and their log lines are lost\n"
            )


class RequestLog:
    """One JSON line for each request on standard output, and diagnostics on standard error."""

    def __init__(self) -> None:
        self.error_stream = BackgroundStream(sys.stderr)
        self._output_stream = BackgroundStream(sys.stdout, self.error_stream)

    def write(self, entry: dict[str, Any]) -> None:
        """JSON's ASCII escapes keep any text of a client inside its string, and on one line."""
        timestamp = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._output_stream.write(json.dumps({"time": timestamp} | entry) + "\n")

    def wait_for_writes(self) -> None:
        self._output_stream.wait_for_writes()
        self.error_stream.wait_for_writes()
