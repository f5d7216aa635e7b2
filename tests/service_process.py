"""Runs `multibio serve` as a process on loopback, with a model of generated embeddings."""

import io
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np

import multibio

BIN_DIRECTORY = Path(sys.executable).parent
TOKEN = "token-of-the-tests"
EMBEDDING_SIZE = 64
TIMEOUT_SECONDS = 60
MULTIPART_CONTENT_TYPE = "multipart/form-data; boundary=x"
PART_HEADER = b'--x\r\nContent-Disposition: form-data; name="probe.embedding"; filename="a"\r\n\r\n'


def train_model(directory, graph="embedding", registry=None):
    rng = np.random.default_rng(0)
    subjects = np.arange(60).repeat(3)
    subject_means = rng.normal(size=(60, EMBEDDING_SIZE))
    noise = rng.normal(size=(len(subjects), EMBEDDING_SIZE))
    manifest = {"subject": subjects, "embedding": subject_means[subjects] + 0.4 * noise}
    return multibio.train(graph, manifest, registry=registry, save=directory / "embedding.model")


@contextmanager
def run_service(model, directory, *options, token=TOKEN, stdout=None, environment=None):
    """Yield an HTTP client that also holds the `process`, `log_path` and `gallery_path`."""
    log_path = directory / "log"
    gallery_path = directory / "gallery"
    command = [
        BIN_DIRECTORY / "multibio",
        "serve",
        model.file,
        "--gallery",
        gallery_path,
        "--port=0",
    ]
    with log_path.open("a") as log_file:
        process = subprocess.Popen(
            [*command, *options],
            stdout=stdout or log_file,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"MULTIBIO_TOKEN": token} | (environment or {}),
        )
    with process:
        try:
            token = token or process.stderr.readline().split()[-1]
            address = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(
                base_url=address, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False
            ) as client:
                client.process = process
                client.log_path = log_path
                client.gallery_path = gallery_path
                yield client
        finally:
            process.kill()


def make_embedding(identity, sample_index=0):
    mean = np.random.default_rng([7, 7, identity]).normal(size=EMBEDDING_SIZE)
    noise = np.random.default_rng([identity, sample_index]).normal(size=EMBEDDING_SIZE)
    return mean + 0.3 * noise


def make_files(**embedding_by_role):
    files = {}
    for role, embedding in embedding_by_role.items():
        stream = io.BytesIO()
        np.save(stream, embedding)
        files[f"{role}.embedding"] = ("any.npy", stream.getvalue())
    return files


def make_genuine_pair():
    return make_files(reference=make_embedding(1), probe=make_embedding(1, 1))


def enroll(client, subject, identity, **fields):
    files = make_files(sample=make_embedding(identity))
    return client.post("/enroll", data={"subject": subject, **fields}, files=files)


def connect(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), TIMEOUT_SECONDS)


def start_request(client, content_length, *extra_headers):
    """Return a connection that has sent the headers of a request, and none of its body."""
    lines = [
        "POST /verify HTTP/1.1",
        "Host: x",
        f"Authorization: {client.headers['Authorization']}",
        f"Content-Type: {MULTIPART_CONTENT_TYPE}",
        f"Content-Length: {content_length}",
        *extra_headers,
    ]
    connection = connect(client)
    connection.sendall("\r\n".join(lines).encode() + b"\r\n\r\n")
    return connection


def read_log(client):
    return [json.loads(line) for line in client.log_path.read_text().splitlines()]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
