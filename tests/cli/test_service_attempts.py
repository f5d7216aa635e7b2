"""Attempts and templates over HTTP, and what the log and the metrics record of each call."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import multibio
from multibio.io.serialization import decode, encode
from service_process import TOKEN, read_log, run_service

TESTS_DIRECTORY = Path(__file__).parents[1]
PLUGIN_SOURCE = """
import numpy as np
import multibio

class Spread(multibio.Quality):
    measures = ("spread",)
    def measure(self, image):
        return np.array([np.ptp(image.data)], np.float32)

multibio_qualities = multibio.hookimpl(lambda: {"spread": Spread})
"""
GRAPH_YAML = """
graphs:
  door:
    inputs: [a, b]
    nodes:
      weak:    {matcher: point, from: a, with: {last: 3}}
      strong:  {matcher: point, from: b, with: {last: 7}}
      chosen:  {selector: cascade, from: [weak, strong], with: {false_accepts: 0.002}}
      quality: {quality: spread, from: a}
      limits:  {gate: limits, from: quality, with: {min: {spread: 0.5}}}
      first:   {guard: magnitude, from: a}
      second:  {guard: magnitude, from: b}
    output: chosen
"""
POOR_VECTOR = np.eye(8)[0] / 4


@pytest.fixture(scope="module")
def train_graph(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    (directory / "spread.py").write_text(PLUGIN_SOURCE)
    (directory / "graphs.yaml").write_text(GRAPH_YAML)
    registry = multibio.Registry(
        [TESTS_DIRECTORY / "toys.yaml", directory / "graphs.yaml"],
        [TESTS_DIRECTORY / "toys.py", directory / "spread.py"],
    )
    rng = np.random.default_rng(0)
    subjects = np.arange(60).repeat(3)
    a, b = rng.normal(size=(2, 60, 8))[:, subjects] + 0.3 * rng.normal(size=(2, 180, 8))
    columns = {"subject": subjects, "a": list(a), "b": list(b)}
    return lambda graph: multibio.train(
        graph, columns, fmr=0.01, registry=registry, save=directory / graph
    )


@pytest.fixture(scope="module")
def model(train_graph):
    return train_graph("door")


@pytest.fixture(scope="module")
def client(model, tmp_path_factory):
    plugins = [TESTS_DIRECTORY / "toys.py", model.file.with_name("spread.py")]
    options = [f"--plugin={path}" for path in plugins]
    with run_service(model, tmp_path_factory.mktemp("service"), *options) as client:
        post_form(client, "/enroll", {"subject": "resident"}, sample=draw_capture(0))
        yield client


def draw_capture(identity, sample_index=0, noise=0.1):
    means = np.random.default_rng([9, identity]).normal(size=(2, 8))
    offsets = np.random.default_rng([9, identity, sample_index + 1]).normal(size=(2, 8))
    return dict(zip("ab", means + noise * offsets, strict=True))


def post_form(client, path, fields=None, **attempts_by_role):
    """An attempt has, by input or under "template", a vector, bytes or a list of those."""
    parts = []
    for role, attempt in attempts_by_role.items():
        for name, values in attempt.items():
            for value in values if isinstance(values, list) else [values]:
                if isinstance(value, np.ndarray):
                    stream = io.BytesIO()
                    np.save(stream, value)
                    value = stream.getvalue()
                parts.append((f"{role}.{name}", ("any.npy", value)))
    return client.post(path, data=fields, files=parts)


def extract_template(client, attempt):
    response = post_form(client, "/template", sample=attempt)
    assert response.headers["Content-Type"] == "application/octet-stream"
    return {"template": response.content}


def read_metrics(client):
    """Return each series' value by its name and its label values, in the order of their names."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }


def test_repeated_parts_and_their_template_are_one_attempt(client, model):
    reference = draw_capture(1)
    probe = {name: [draw_capture(1, index)[name] for index in (1, 2, 3)] for name in "ab"}
    expected = model.verify(reference, probe)
    result = post_form(client, "/verify", reference=reference, probe=probe).json()
    assert result["record"]["steps"] == expected.record["steps"]
    assert "pooling" in [step["step"] for step in result["record"]["steps"]]
    assert "probe.a[2].npy" in [sample["file"] for sample in result["evidence"]["samples"]]

    templates = {"reference": extract_template(client, reference)}
    templates["probe"] = extract_template(client, probe)
    from_templates = post_form(client, "/verify", **templates).json()
    assert from_templates["record"]["steps"] == expected.record["steps"]
    assert from_templates["record"]["best_pairs"] == result["record"]["best_pairs"]


def test_unreadable_part_is_named(client):
    probe = {"a": [draw_capture(1, 1)["a"], b"junk"]}
    response = post_form(client, "/verify", reference=draw_capture(1), probe=probe)
    assert response.status_code == 400
    assert "probe.a[1].npy" in response.json()["detail"]


def test_templates_enrol_verify_and_identify(client, model):
    templates = [extract_template(client, draw_capture(2, index))["template"] for index in range(3)]
    response = post_form(client, "/enroll", {"subject": "ann"}, sample={"template": templates[:2]})
    assert response.json()["outcome"] == "enrolled"
    assert client.get("/subjects").json()["subjects"]["ann"] == 2
    gallery = multibio.Gallery(client.gallery_path, model)
    enrolled_hashes = gallery.log()[-1]["hashes"]
    for path, fields, expected in [
        ("/verify", {"subject": "ann"}, gallery.verify("ann", draw_capture(2, 2))),
        ("/identify", {}, gallery.identify(draw_capture(2, 2))),
    ]:
        result = post_form(client, path, fields, probe={"template": templates[2]}).json()
        assert result["record"]["steps"] == expected.record["steps"]
        assert result["record"]["best_pairs"][0]["reference"] in enrolled_hashes
        assert read_log(client)[-1].items() >= {**fields, "record": result["record"]}.items()


def test_next_input_is_sent_beside_the_template_of_the_first(client, model):
    reference = draw_capture(3)
    probes = (draw_capture(3, index, noise=0.4) for index in range(50))
    probe = next(item for item in probes if model.verify(reference, {"a": item["a"]}).next_input)
    template = extract_template(client, {"a": probe["a"]})
    result = post_form(client, "/verify", reference=reference, probe=template).json()
    assert (result["decision"], result["next_input"]) == ("none", "b")
    assert "Add 'b'" in read_log(client)[-1]["reason"]

    completed_probe = template | {"b": probe["b"]}
    result = post_form(client, "/verify", reference=reference, probe=completed_probe).json()
    expected = model.verify(reference, probe)
    assert (result["decision"], result["score"]) == (expected.decision, expected.score)
    assert result["decision"] != "none"


@pytest.mark.parametrize(
    ("path", "fields"), [("/verify", {"subject": "resident"}), ("/identify", {})]
)
def test_poor_probe_gets_a_retake(client, path, fields):
    result = post_form(client, path, fields, probe=draw_capture(0, 1) | {"a": POOR_VECTOR}).json()
    (retake,) = result["retake"]
    assert result["decision"] == "none"
    assert (
        retake.items() >= {"input": "a", "measure": "spread", "value": 0.25, "limit": 0.5}.items()
    )
    line = read_log(client)[-1]
    assert "below the limit of 0.5" in line["reason"]
    assert line["failures"] == [{"side": "probe", "step": "limits", "reason": "low-quality"}]


@pytest.mark.parametrize(("path", "fields"), [("/enroll", {"subject": "poor"}), ("/template", {})])
def test_refused_sample_gets_422_with_measure_value_and_limit(client, path, fields):
    response = post_form(client, path, fields, sample=draw_capture(4) | {"a": POOR_VECTOR})
    assert response.status_code == 422
    expected = {"reason": "low-quality", "measure": "spread", "value": 0.25, "limit": 0.5}
    assert response.json().items() > expected.items()
    assert read_log(client)[-1].items() >= {"status": 422, "decision": "low-quality"}.items()


def test_failure_values_are_valid_json():
    values = {"value": np.nan, "limit": np.float32(0.5), "count": np.int64(2), "measure": "blur"}
    failure = multibio.Failure(multibio.Reason.LOW_QUALITY, "blurred", **values)
    assert json.dumps(list(failure.values.values())) == '[null, 0.5, 2, "blur"]'


def test_damaged_or_foreign_template_gets_400(client, model, train_graph):
    content = bytes(model.template(draw_capture(0, 1)))
    stored = decode(content)
    invalid_contents = [
        b"",
        b"junk",
        content[:-1],
        content[:-1] + bytes([content[-1] ^ 1]),
        model.content,
        bytes(train_graph("ragged").template(draw_capture(0, 1))),
        encode([1]),
    ]
    for key in ("format", "extraction", "content", "record", "others"):
        invalid_contents += [encode(stored | {key: value}) for value in (["x"], np.ones(2), "é")]
    arrays = {name: value for name, value in stored["record"].items() if name != "inputs"}
    for value in (None, ["step", "no reason"], np.ones((5, 5)), np.ones(0), np.array(1.0)):
        record = stored["record"] | dict.fromkeys(arrays, value)
        invalid_contents.append(encode(stored | {"record": record}))

    capture = draw_capture(0, 2)
    for index, invalid_content in enumerate(invalid_contents):
        template = {"template": invalid_content}
        responses = [
            post_form(client, "/verify", reference=template, probe=capture),
            post_form(client, "/verify", {"subject": "resident"}, probe=template),
            post_form(client, "/identify", probe=template),
            post_form(client, "/enroll", {"subject": "nobody"}, sample=template),
        ]
        assert [response.status_code for response in responses] == [400] * 4, index
        assert all("template" in response.json()["detail"] for response in responses)


@pytest.mark.parametrize(
    ("method", "url", "token", "expected_call", "expected_status"),
    [
        ("POST", "/verify", "secret", "verify", 401),
        ("GET", "/secret?token=secret", "", "unknown", 401),
        ("GET", "/secret", TOKEN, "unknown", 404),
        ("PUT", "/verify", TOKEN, "unknown", 405),
        ("POST", "/identify", TOKEN, "identify", 400),
        ("DELETE", "/subjects/secret?forget=true", TOKEN, "remove", 404),
        ("DELETE", "/subjects/a?secret&forget=true", TOKEN, "remove", 400),
    ],
)
def test_failed_call_is_logged_without_url_or_token(
    client, method, url, token, expected_call, expected_status
):
    line_count = len(read_log(client))
    response = client.request(method, url, headers={"Authorization": f"Bearer {token}".strip()})
    (line,) = read_log(client)[line_count:]
    assert response.status_code == line["status"] == expected_status
    assert (line["call"], line["decision"]) == (expected_call, "error")
    assert line["reason"]
    for text in (client.log_path.read_text(), client.get("/metrics").text):
        assert "secret" not in text
        assert TOKEN not in text


def test_client_text_stays_one_bounded_string(client):
    subject = 'x"}\n{"decision": "accept"}\x1b[2J\u2028'
    line_count = len(read_log(client))
    post_form(client, "/verify", {"subject": subject}, probe=draw_capture(0))
    post_form(client, "/verify", {"subject": "x" * 100_000}, probe=draw_capture(0))
    escaped_line, long_line = read_log(client)[line_count:]
    assert (escaped_line["subject"], escaped_line["status"]) == (subject, 404)
    assert len(json.dumps(long_line)) < 2000
    assert client.log_path.read_text().replace("\n", "").isprintable()


def test_metrics_count_each_event_once(client):
    claim = {"subject": "resident"}
    unfamiliar = {"a": np.append(draw_capture(0)["a"][:-1], 50)}
    counts_before = read_metrics(client)
    post_form(client, "/verify", claim, probe=draw_capture(0, 1))
    post_form(client, "/identify", probe=draw_capture(5))
    post_form(client, "/verify", claim, probe=draw_capture(0, 1) | {"a": POOR_VECTOR})
    post_form(client, "/verify", reference=unfamiliar, probe=unfamiliar)
    post_form(client, "/enroll", {"subject": "poor"}, sample={"a": POOR_VECTOR})
    counts = read_metrics(client)
    increases = {key: value - counts_before.get(key, 0) for key, value in counts.items()}
    assert {key: value for key, value in increases.items() if value and "_total" in key[0]} == {
        ("multibio_decisions_total", "verify", "accept"): 1,
        ("multibio_decisions_total", "verify", "none"): 2,
        ("multibio_decisions_total", "identify", "reject"): 1,
        ("multibio_failures_to_acquire_total", "verify", "low-quality"): 1,
        ("multibio_failures_to_acquire_total", "enroll", "low-quality"): 1,
        ("multibio_guard_refusals_total", "verify", "first"): 1,
        ("multibio_requests_total", "verify", "200"): 3,
        ("multibio_requests_total", "identify", "200"): 1,
        ("multibio_requests_total", "enroll", "422"): 1,
        ("multibio_requests_total", "metrics", "200"): 1,
    }
    assert increases["multibio_request_duration_seconds_count", "verify"] == 3
    assert increases["multibio_request_duration_seconds_sum", "verify"] > 0
    assert "resident" not in client.get("/metrics").text
