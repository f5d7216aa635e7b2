"""`multibio serve` with slow clients, failing streams, broken components and signals."""

import os
import select
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import multibio
from service_process import (
    PART_HEADER,
    TIMEOUT_SECONDS,
    connect,
    enroll,
    make_embedding,
    make_files,
    make_genuine_pair,
    read_log,
    run_service,
    start_request,
    train_model,
    wait_until,
)

PLUGIN_SOURCE = '''
import os, threading
from pathlib import Path

import multibio

PLUGIN_DIRECTORY = Path(__file__).parent


class Faulty(multibio.Matcher):
    """Fails in the way that the sample's metadata `fault` selects."""

    direction = "similarity"

    def prepare(self):
        if "NO_WEIGHTS" in os.environ:
            raise multibio.InputError("the weights are missing")

    def extract(self, image):
        match image.meta.get("fault"):
            case "hang":
                (PLUGIN_DIRECTORY / "started").touch()
                threading.Event().wait()
            case "bug":
                raise KeyError(PLUGIN_DIRECTORY)
            case "input":
                raise multibio.InputError(f"no such sensor in {PLUGIN_DIRECTORY}")
            case "file":
                try:
                    (PLUGIN_DIRECTORY / "weights").read_bytes()
                except OSError as error:
                    raise multibio.InputError(f"{PLUGIN_DIRECTORY.name}/weights is gone") from error
        return image.data

    def compare(self, reference, probe):
        return float(reference @ probe)


@multibio.hookimpl
def multibio_matchers():
    return {"faulty": Faulty}
'''
GRAPH_YAML = """
graphs:
  faulty:
    inputs: [embedding]
    nodes:
      match: {matcher: faulty, from: embedding}
    output: match
"""


@pytest.fixture(scope="module")
def plugin_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("server-files") / "faulty_plugin.py"
    path.write_text(PLUGIN_SOURCE)
    return path


@pytest.fixture(scope="module")
def model(plugin_path):
    graph_path = plugin_path.with_name("graphs.yaml")
    graph_path.write_text(GRAPH_YAML)
    return train_model(plugin_path.parent, "faulty", multibio.Registry([graph_path], [plugin_path]))


@pytest.fixture(scope="module")
def temporary_directory(tmp_path_factory):
    """The TMPDIR of the service behind `client`."""
    return tmp_path_factory.mktemp("temporary")


@pytest.fixture(scope="module")
def client(model, plugin_path, temporary_directory, tmp_path_factory):
    options = "--plugin", plugin_path, "--read-timeout=1", "--workers=1", "--queue=0"
    environment = {"TMPDIR": str(temporary_directory)}
    directory = tmp_path_factory.mktemp("service")
    with run_service(model, directory, *options, environment=environment) as client:
        yield client


def send_until_response(connection):
    """Send a byte at a time until the service responds or closes; return its first bytes."""
    with suppress(ConnectionError):
        for _ in range(10 * TIMEOUT_SECONDS):
            if select.select([connection], [], [], 0.1)[0]:
                return connection.recv(100)
            connection.sendall(b"a")
        pytest.fail("the connection stayed open")
    return b""


def test_stalled_upload_times_out_and_frees_its_worker(client):
    with start_request(client, 10**7) as connection:
        connection.sendall(PART_HEADER + bytes(5 * 10**6))
        assert b" 408 " in connection.recv(100)
    assert read_log(client)[-1].items() >= {"call": "verify", "decision": "timeout"}.items()
    assert client.get("/subjects").status_code == 200


def test_trickling_upload_times_out(client):
    with start_request(client, 10**6) as connection:
        connection.sendall(PART_HEADER)
        assert b" 408 " in send_until_response(connection)


def test_steady_upload_may_exceed_the_timeout(client):
    files = make_genuine_pair()
    padding = {"meta": "note=" + "a" * 140_000}  # 1.5 s at the rate below
    request = client.build_request("POST", "/verify", data=padding, files=files)

    def send_slowly(body):
        for start in range(0, len(body), 10_000):
            time.sleep(0.1)
            yield body[start : start + 10_000]

    headers = {"Content-Type": request.headers["Content-Type"]}
    response = client.post("/verify", content=send_slowly(request.read()), headers=headers)
    assert response.json()["decision"] == "accept"


def test_connection_without_complete_headers_is_closed(client):
    with connect(client) as idle, connect(client) as trickling:
        trickling.sendall(b"POST /verify HTTP/1.1\r\nHost: ")
        assert send_until_response(trickling) == b""
        assert idle.recv(100) == b""


def test_rejected_request_is_closed_despite_trickling(client):
    with start_request(client, 10**9) as connection:
        response = b""
        while not response.endswith(b"}"):
            response += connection.recv(1000)
        assert b" 413 " in response
        assert send_until_response(connection) == b""


def test_disconnect_writes_one_log_line(model, plugin_path, tmp_path):
    with run_service(model, tmp_path, "--plugin", plugin_path) as client:
        with start_request(client, 1000) as connection:
            connection.sendall(PART_HEADER)
        wait_until(lambda: read_log(client))
        client.process.terminate()
        assert client.process.stderr.read() == ""
        assert [line["decision"] for line in read_log(client)] == ["disconnected"]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_shutdown_times_out_and_reports_started_requests(
    model, plugin_path, tmp_path, signal_number
):
    started_path = plugin_path.with_name("started")
    started_path.unlink(missing_ok=True)
    options = "--plugin", plugin_path, "--workers=1", "--shutdown-timeout=1", "--read-timeout=600"
    with run_service(model, tmp_path, *options) as client, ThreadPoolExecutor(1) as pool:
        running = pool.submit(enroll, client, "ann", 1, meta="fault=hang")
        wait_until(started_path.exists)
        request = client.build_request(
            "POST", "/enroll", data={"subject": "bob"}, files=make_files(sample=make_embedding(2))
        )
        headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        with start_request(client, 1000) as stalled, connect(client) as queued:
            queued.sendall(f"POST /enroll HTTP/1.1\r\n{headers}\r\n".encode() + request.read())
            client.get("/health")  # by its response, the earlier requests have been read
            client.process.send_signal(signal_number)
            assert client.process.wait(TIMEOUT_SECONDS) == 0
            assert b" 503 " in stalled.recv(100)
            assert b" 503 " in queued.recv(100)
        assert running.result().status_code == 504
        assert "Traceback" not in client.process.stderr.read()
        decisions = sorted(line["decision"] for line in read_log(client))
        assert decisions == ["cancelled", "cancelled", "interrupted"]
    assert not client.gallery_path.exists()


@pytest.mark.parametrize(
    ("state", "expected_note_count"), [("disk-full", 1), ("closed", 1), ("unread", 0)]
)
def test_failing_log_changes_no_response(model, plugin_path, tmp_path, state, expected_note_count):
    read_descriptor, write_descriptor = os.pipe()
    with (
        os.fdopen(read_descriptor, "rb") as reader,
        os.fdopen(write_descriptor, "wb", buffering=0) as writer,
        Path("/dev/full").open("wb") as full_device,
    ):
        os.set_blocking(write_descriptor, False)
        while writer.write(bytes(4096)):
            pass
        os.set_blocking(write_descriptor, True)
        if state == "closed":
            reader.close()
        stdout = full_device if state == "disk-full" else writer
        with run_service(model, tmp_path, "--plugin", plugin_path, stdout=stdout) as client:
            for identity in range(3):
                assert enroll(client, f"p{identity}", identity).json()["outcome"] == "enrolled"
            assert len(client.get("/subjects").json()["subjects"]) == 3
            client.process.terminate()
            assert client.process.wait(TIMEOUT_SECONDS) == 0
            assert len(client.process.stderr.readlines()) == expected_note_count


def test_failed_prepare_exits_before_listening(run_cli, model, plugin_path, monkeypatch):
    monkeypatch.setenv("NO_WEIGHTS", "1")
    # The port is in use, so an attempt to listen would give a different error.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        output = run_cli("serve", model.file, "--plugin", plugin_path, "--port", port, status=2)
    assert "node 'match' (matcher 'faulty') cannot start: the weights are missing" in output.err
    assert "Listening" not in output.err


@pytest.mark.parametrize(
    ("fields", "expected_status"),
    [
        ({"meta": "fault=bug"}, 500),
        ({"meta": "fault=file"}, 500),
        ({"meta": "fault=input"}, 400),
        ({"fmr": "1e-30"}, 400),
    ],
)
def test_response_and_log_contain_no_server_path(client, plugin_path, fields, expected_status):
    files = make_genuine_pair()
    response = client.post("/verify", data=fields, files=files)
    assert response.status_code == expected_status
    assert plugin_path.parent.name not in response.text
    assert read_log(client)[-1]["status"] == expected_status
    assert plugin_path.parent.name not in client.log_path.read_text()
    if expected_status == 500:
        assert plugin_path.parent.name in client.process.stderr.readline()


def test_component_error_on_a_file_is_not_attributed_to_a_template(client):
    template = client.post("/template", files=make_files(sample=make_embedding(1))).content
    files = make_files(probe=make_embedding(1, 1)) | {"reference.template": template}
    assert client.post("/verify", data={"meta": "fault=bug"}, files=files).status_code == 500
    assert "KeyError" in client.process.stderr.readline()


def test_upload_is_never_written_to_temporary_directory(client, temporary_directory):
    os.utime(temporary_directory, ns=(0, 0))
    files = make_genuine_pair()
    _, probe_content = files["probe.embedding"]
    files["probe.embedding"] = ("padded.npy", probe_content + bytes(3 * 10**6))
    assert client.post("/verify", files=files).json()["decision"] == "accept"
    # Creating any file there, even briefly, would have changed the directory's mtime.
    assert temporary_directory.stat().st_mtime_ns == 0
