"""`multibio serve`, as a real process on the loopback address."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import quote

import httpx
import numpy as np
import pytest

import multibio
from service_process import (
    BIN_DIRECTORY,
    MULTIPART_CONTENT_TYPE,
    PART_HEADER,
    TOKEN,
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

NO_TOKEN_HEADERS = {"Authorization": ""}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def client(model, tmp_path_factory):
    with run_service(model, tmp_path_factory.mktemp("service"), "--max-upload=0.1") as client:
        yield client


@pytest.fixture(scope="module")
def single_worker_client(model, tmp_path_factory):
    """A service on one core, with no queue, a path prefix, and a token that it generates."""
    with run_service(
        model,
        tmp_path_factory.mktemp("service"),
        "--queue=0",
        "--root-path=/bio/v1/",
        token="",
        environment={"PYTHON_CPU_COUNT": "1"},
    ) as client:
        yield client


def list_subjects(client):
    return client.get("/subjects").json()["subjects"]


def test_verify_equals_python_api_and_logs_no_template(client, model):
    response = client.post("/verify", files=make_genuine_pair())
    expected = model.verify(make_embedding(1), make_embedding(1, 1))
    assert multibio.Decision(**response.json()) == expected
    assert response.json()["record"]["steps"] == expected.record["steps"]
    assert read_log(client)[-1] | {"time": None} == {
        "time": None,
        "call": "verify",
        "subject": None,
        "decision": "accept",
        "status": 200,
        "score": expected.score,
        "threshold": expected.threshold,
        "reason": None,
        "failures": [],
        "record": response.json()["record"],
    }


def test_enroll_identify_list_and_remove(client):
    probe = make_files(probe=make_embedding(2, 1))
    assert enroll(client, "a/b é", 2).json()["outcome"] == "enrolled"
    assert enroll(client, "duplicate", 2).status_code == 409
    assert client.post("/identify", files=probe).json()["subject"] == "a/b é"
    response = client.post("/verify", data={"subject": "a/b é"}, files=probe)
    assert response.json()["decision"] == "accept"
    assert list_subjects(client)["a/b é"] == 1
    assert client.delete("/subjects/a%2Fb é").status_code == 200
    assert client.delete("/subjects/a%2Fb é").status_code == 404


@pytest.mark.parametrize(
    "subject",
    [".", "..", "a/../b", "/a//b/", "100%", "%2F", "a?b#c", "a+b &c=d", "a\\b", "health", "名前"],
)
def test_any_id_can_be_removed(client, subject):
    encoded_id = quote(subject, safe="").replace(".", "%2E")
    for url in (f"/subjects/{encoded_id}", f"/subjects?subject={encoded_id}"):
        assert enroll(client, subject, 4).json()["outcome"] == "enrolled"
        assert client.delete(url).json() == {"removed": [subject], "samples": 1}
        assert subject not in list_subjects(client)


def test_forget_erases_id_from_gallery_log(client):
    enroll(client, "forgotten", 5)
    for query in ("forgett=true", "forget=perhaps", "forget=true&forget=false", "rest-of-the-id"):
        assert client.delete(f"/subjects/forgotten?{query}").status_code == 400
    assert client.delete("/subjects/forgotten?forget=true").json()["samples"] == 1
    gallery_log = multibio.Gallery(client.gallery_path).log()
    assert "forgotten" not in [entry["subject"] for entry in gallery_log]
    assert read_log(client)[-1].items() >= {"call": "remove", "subject": None}.items()


def test_rejects_truncated_form(client):
    parts = make_genuine_pair() | {"fmr": (None, "0.01")}
    request = client.build_request("POST", "/verify", files=parts)
    headers = {"Content-Type": request.headers["Content-Type"]}
    body = request.read()
    assert client.post("/verify", content=body, headers=headers).status_code == 200
    truncated_body = body[: body.rindex(b"\r\n--")]
    response = client.post("/verify", content=truncated_body, headers=headers)
    assert response.status_code == 400
    assert "truncated" in response.text


def test_docs_include_root_path_and_load_no_resource(single_worker_client):
    client = single_worker_client
    page = client.get("/docs", headers=NO_TOKEN_HEADERS).text
    assert "POST /bio/v1/verify" in page
    assert "probe.embedding" in page
    assert re.findall(r'(?:href|src)="(.*?)"', page) == ["openapi.json"]
    schema = client.get("/openapi.json", headers=NO_TOKEN_HEADERS).json()
    assert schema["servers"] == [{"url": "/bio/v1"}]
    assert client.get("/subjects", headers=NO_TOKEN_HEADERS).status_code == 401
    assert client.get("/subjects").status_code == 200


@pytest.mark.parametrize("root_path", ["bio", "http://proxy/bio", "/a b"])
def test_rejects_invalid_root_path(run_cli, model, root_path):
    assert "--root-path" in run_cli("serve", model.file, "--root-path", root_path, status=2).err


@pytest.mark.parametrize("authorization", ["", "Bearer wrong", f"Basic {TOKEN}"])
def test_every_endpoint_except_health_needs_token(client, authorization):
    headers = {"Authorization": authorization}
    for method, path in [
        ("POST", "/verify"),
        ("POST", "/enroll"),
        ("POST", "/identify"),
        ("POST", "/template"),
        ("GET", "/metrics"),
        ("GET", "/subjects"),
        ("DELETE", "/subjects/ann"),
    ]:
        assert client.request(method, path, headers=headers).status_code == 401
    assert client.get("/health", headers=headers).json() == {"status": "ok"}


def test_never_reads_path_from_request(client, tmp_path):
    np.save(tmp_path / "reference.npy", make_embedding(3))
    fields = {"reference.embedding": str(tmp_path / "reference.npy")}
    response = client.post("/verify", data=fields, files=make_files(probe=make_embedding(3)))
    assert response.status_code == 400
    assert "must be a file" in response.json()["detail"]


@pytest.mark.parametrize(
    ("fields", "extra_files", "expected_detail"),
    [
        ({}, {"reference.embedding": ("a.npy", b"junk")}, "reference.embedding.npy: not a"),
        ({"fmr": "often"}, {}, "must be of type number"),
        ({"frm": "0.1"}, {}, "no field is named 'frm'"),
        ({}, {}, "either a reference or a subject"),
    ],
)
def test_bad_input_gets_400_and_its_cause(client, fields, extra_files, expected_detail):
    files = make_files(probe=make_embedding(3)) | extra_files
    response = client.post("/verify", data=fields, files=files)
    assert response.status_code == 400
    assert expected_detail in response.json()["detail"]


def test_rejects_oversized_upload_before_reading_it(client):
    with start_request(client, 10**9) as connection:
        assert b" 413 " in connection.recv(100)
    assert read_log(client)[-1].items() >= {"call": "verify", "status": 413}.items()


def test_rejects_oversized_chunked_upload(client):
    chunks = iter([PART_HEADER, bytes(150_000)])
    headers = {"Content-Type": MULTIPART_CONTENT_TYPE}
    assert client.post("/verify", content=chunks, headers=headers).status_code == 413


def test_full_queue_gets_503(single_worker_client):
    client = single_worker_client
    assert list_subjects(client) == {}
    with start_request(client, 1000, "Expect: 100-continue") as connection:
        assert b" 100 " in connection.recv(100)  # the request now occupies the only worker
        assert client.get("/subjects").status_code == 503
        assert read_log(client)[-1].items() >= {"call": "subjects", "status": 503}.items()
        assert client.get("/health").status_code == 200
        assert client.get("/metrics").status_code == 200
    wait_until(lambda: client.get("/subjects").status_code == 200)


def test_concurrent_clients_enroll_identify_and_remove(client):
    def find_best_candidate(probe):
        return client.post("/identify", files=probe).json()["candidates"][0]["subject"]

    def run_client(client_index):
        first_identity = 100 + 10 * client_index
        for identity in range(first_identity, first_identity + 6):
            subject = f"p{identity}"
            probe = make_files(probe=make_embedding(identity, 1))
            assert enroll(client, subject, identity).status_code == 200
            assert find_best_candidate(probe) == subject
            if identity % 2:
                assert client.delete(f"/subjects/{subject}").status_code == 200
                assert find_best_candidate(probe) != subject

    enroll(client, "never removed", 99)
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(run_client, range(8)))
    assert sum(subject.startswith("p1") for subject in list_subjects(client)) == 24


def test_sigkill_during_writes_loses_no_acknowledged_enrolment(model, tmp_path):
    acknowledged_identities = []

    def enroll_until_disconnected(client, thread_index):
        with suppress(httpx.TransportError):
            for identity in range(1000 * thread_index, 1000 * (thread_index + 1)):
                if enroll(client, f"p{identity}", identity, force="true").status_code == 200:
                    acknowledged_identities.append(identity)

    def kill_service_while_enrolling(thread_indices, min_acknowledged_count):
        with run_service(model, tmp_path) as client, ThreadPoolExecutor(4) as executor:
            for thread_index in thread_indices:
                executor.submit(enroll_until_disconnected, client, thread_index)
            wait_until(lambda: len(acknowledged_identities) >= min_acknowledged_count)
            client.process.kill()

    kill_service_while_enrolling(range(4), min_acknowledged_count=30)
    kill_service_while_enrolling(range(4, 8), min_acknowledged_count=60)
    gallery = multibio.Gallery(tmp_path / "gallery")
    for identity in acknowledged_identities:
        assert gallery.verify(f"p{identity}", make_embedding(identity)).score


def test_responses_conform_to_openapi_schema(client, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,ignored_auth"
    command = [BIN_DIRECTORY / "schemathesis", "run", f"{client.base_url}/openapi.json"]
    command += ["--seed=0", "--max-examples=10", "--phases=coverage,fuzzing", f"--checks={checks}"]
    result = subprocess.run(
        [*command, f"--header=Authorization: Bearer {TOKEN}"],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
