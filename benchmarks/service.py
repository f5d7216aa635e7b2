"""The throughput of `multibio serve` beside that of the same calls in one process, and its memory.

    python benchmarks/service.py MODEL REFERENCE PROBE [--calls N]

Both have a thread for each core. The clients share those cores, and send a request that is encoded
in advance. It needs Linux.
"""

import argparse
import http.client
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median_high

from multibio import Model

CLIENT_COUNT = 4
ROUND_COUNT = 10
WARM_UP_CALL_COUNT = 5
TOKEN = "benchmark"
BOUNDARY = "multibio-benchmark"
HEADERS = {
    "Authorization": f"Bearer {TOKEN}",
    "Content-Type": f"multipart/form-data; boundary={BOUNDARY}",
}


def encode_form(files: Iterable[tuple[str, bytes]]) -> bytes:
    body = b""
    for field_name, content in files:
        disposition = f'Content-Disposition: form-data; name="{field_name}"; filename="a"'
        body += f"--{BOUNDARY}\r\n{disposition}\r\n\r\n".encode() + content + b"\r\n"
    return body + f"--{BOUNDARY}--\r\n".encode()


@contextmanager
def start_server(model_name: str) -> Iterator[tuple[int, int]]:
    """Yield the process id and the port of a new server."""
    with subprocess.Popen(
        [Path(sys.executable).with_name("multibio"), "serve", model_name, "--port=0"],
        env=os.environ | {"MULTIBIO_TOKEN": TOKEN},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            yield server.pid, int(re.search(r":(\d+)", server.stderr.readline())[1])
        finally:
            server.kill()


def send_requests(port: int, body: bytes, call_count: int) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for _ in range(call_count):
            connection.request("POST", "/verify", body, HEADERS)
            response = connection.getresponse()
            content = response.read()
            if response.status != http.HTTPStatus.OK:
                raise RuntimeError(f"POST /verify returned status {response.status}: {content!r}")


def verify_in_process(model: Model, reference: bytes, probe: bytes, call_count: int) -> None:
    for _ in range(call_count):
        model.verify(reference, probe)


def measure_throughput(
    run_calls: Callable[[int], None], thread_count: int, call_count: int
) -> float:
    """Divide the calls among threads, and return the calls per second."""
    start = time.perf_counter()
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(run_calls, [call_count // thread_count] * thread_count))
    return call_count / (time.perf_counter() - start)


def read_resident_megabytes(process_id: int) -> int:
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("reference", type=Path)
    parser.add_argument("probe", type=Path)
    parser.add_argument("--calls", type=int, default=10_000)
    arguments = parser.parse_args()

    model = Model.load(arguments.model)
    reference = arguments.reference.read_bytes()
    probe = arguments.probe.read_bytes()
    input_name = model.inputs[0]
    body = encode_form([(f"reference.{input_name}", reference), (f"probe.{input_name}", probe)])
    calls_per_round = arguments.calls // ROUND_COUNT
    direct_rates = []
    served_rates = []
    megabytes = []
    with start_server(arguments.model) as (process_id, port):
        call_model = partial(verify_in_process, model, reference, probe)
        call_server = partial(send_requests, port, body)
        call_model(WARM_UP_CALL_COUNT)
        call_server(WARM_UP_CALL_COUNT)
        for _ in range(ROUND_COUNT):
            direct_rates.append(
                measure_throughput(call_model, os.cpu_count(), calls_per_round // 4)
            )
            served_rates.append(measure_throughput(call_server, CLIENT_COUNT, calls_per_round))
            megabytes.append(read_resident_megabytes(process_id))
    direct_rate = median_high(direct_rates)
    served_rate = median_high(served_rates)
    print(
        f"In process: {direct_rate:.0f} a second. "
        f"Served: {served_rate:.0f}, or {served_rate / direct_rate:.0%}."
    )
    print(f"The service's memory after each {calls_per_round:,} calls, in MB: {megabytes}")


if __name__ == "__main__":
    main()
