"""A decision's record: its steps reproduce the score and the decision, and it names its samples."""

import json
from collections import Counter
from dataclasses import asdict
from datetime import UTC, datetime
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from command_line import run_command
from multibio import Gallery, Registry, train

TESTS_DIRECTORY = Path(__file__).parents[1]
GRAPHS = """
graphs:
  checked:
    inputs: [a, b, c]
    nodes:
      pair:  {graph: guarded-pair}
      check: {gate: max-value, from: c}
    output: pair
  cascaded:
    inputs: [a, b]
    nodes:
      weak:   {matcher: point, from: a, with: {last: 3}}
      strong: {matcher: point, from: b, with: {tag: b}}
      chosen: {selector: cascade, from: [weak, strong], with: {false_accepts: 0.002}}
    output: chosen
"""


@pytest.fixture
def train_graph(tmp_path):
    (tmp_path / "graphs.yaml").write_text(GRAPHS)
    graph_files = [TESTS_DIRECTORY / "toys.yaml", tmp_path / "graphs.yaml"]
    registry = Registry(graph_files, [TESTS_DIRECTORY / "toys.py"])
    rng = np.random.default_rng(0)
    subjects = np.arange(40).repeat(3)
    vectors = rng.normal(size=(3, 40, 8))[:, subjects] + 0.3 * rng.normal(size=(3, 120, 8))
    columns = {"subject": subjects, **dict(zip("abc", map(list, vectors), strict=True))}
    return lambda graph: train(graph, columns, fmr=0.01, registry=registry)


def replay_score(steps):
    """Repeat each step's arithmetic as the manual states it, and compare without a tolerance."""
    score = steps[0]["score"]
    for step in steps[1:]:
        if score is None or step["step"] in ("veto", "no calibration"):
            score = None
        elif step["step"] == "calibration":
            score = step["slope"] * score + step["offset"]
        elif step["step"] == "pooling":
            score += step["offset"]
        elif step["step"] == "cap":
            score = min(score, step["limit"])
        assert step["score"] == score
    return score


def replay_threshold_decision(steps):
    steps_by_kind = {step["step"]: step for step in steps}
    caps = [step for step in steps if step["step"] == "cap"]
    if "veto" in steps_by_kind or any(cap.get("input_decision") == "reject" for cap in caps):
        return "reject"
    threshold = steps_by_kind["threshold"]["threshold"]
    if threshold is None or "next input" in steps_by_kind:
        return "none"
    uncapped_score = steps_by_kind.get("pooling", steps_by_kind["calibration"])["score"]
    if uncapped_score >= threshold:
        return "none" if caps else "accept"
    return "none" if caps and caps[0]["cause"] != "conflict" else "reject"


def replay_decision(steps):
    decision = replay_threshold_decision(steps)
    for step in steps:
        if step["step"] == "remaining evidence":
            if step["remaining_threshold"] is None:
                decision = "none"
            elif step["remaining_score"] < step["remaining_threshold"]:
                decision = "reject"
            elif decision != "accept":
                decision = "none"
        elif step["step"] == "tie":
            decision = "reject"
        if "decision" in step:
            assert step["decision"] == decision
    return decision


def draw_attempt(rng, person, input_names, has_artefact):
    """Draw 1 or 3 frames. An input may be absent, blank or an impostor's, and c may be vetoed."""
    frame_count = rng.choice([1, 3])
    attempt = {}
    for name, mean in zip(input_names, person, strict=False):
        condition = rng.choice(["genuine", "absent", "blank", "impostor"], p=[0.7, 0.1, 0.05, 0.15])
        if condition == "impostor":
            mean = mean + (100 if name == "c" else rng.choice([1, 3])) * rng.normal(size=8)
        frames = mean + rng.choice([0.05, 0.3]) * rng.normal(size=(frame_count, 8))
        if name == "a" and has_artefact:
            frames[:, -1] = 50
        if condition != "absent":
            attempt[name] = list(frames * (condition != "blank"))
    return attempt or {"a": [person[0]]}


@pytest.mark.parametrize(
    ("graph", "expected_cases"),
    [
        ("checked", {"conflict", "gate", "required input", "veto", "guard", "remaining evidence"}),
        ("cascaded", {"next input", "required input"}),
    ],
)
def test_steps_reproduce_the_score_and_the_decision(train_graph, tmp_path, graph, expected_cases):
    model = train_graph(graph)
    rng = np.random.default_rng(1)
    people = rng.normal(size=(4, 3, 8))
    gallery = Gallery(tmp_path / "people.gallery", model)
    for index, person in enumerate(people.repeat(2, axis=0)):
        vectors = person + 0.1 * rng.normal(size=(3, 8))
        vectors[0, -1] = 50
        gallery.enroll(f"p{index // 2}", dict(zip(model.inputs, vectors, strict=False)), force=True)

    case_counts = Counter()
    for index in range(150):
        subject_index = rng.integers(len(people))
        has_artefact = rng.random() < 0.3
        reference, probe = (
            draw_attempt(rng, people[subject_index], model.inputs, has_artefact) for _ in range(2)
        )
        require = ["b"] if rng.random() < 0.3 else []
        if index % 3 == 0:
            result = gallery.identify(probe, require=require)
            expected = result.candidates[0] if result.candidates else {"score": None}
        else:
            if index % 3 == 1:
                result = gallery.verify(f"p{subject_index}", probe, require=require)
            else:
                result = model.verify(reference, probe, require=require)
            expected = asdict(result)
            node_step = result.record["steps"][0]
            assert node_step["score"] == result.evidence["scores"][node_step["node"]]
        steps = json.loads(json.dumps(result.record, allow_nan=False))["steps"]
        assert replay_score(steps) == expected["score"]
        assert replay_decision(steps) == steps[-1]["decision"] == result.decision
        (threshold_step,) = (step for step in steps if step["step"] == "threshold")
        assert expected.get("threshold") in (None, threshold_step["threshold"])
        assert (steps[0]["score"] is None) == ("Step" not in str(result))

        case_counts[result.decision] += 1
        for step in steps:
            case_counts[step.get("cause", step["step"])] += 1
            case_counts["missing matchers"] += bool(step.get("missing_matchers"))
            case_counts["pooling offset"] += step["step"] == "pooling" and step["offset"] != 0
            case_counts["shared rate"] += step.get("comparison_count", 1) > 1
    common_cases = {"accept", "reject", "none", "missing matchers", "pooling offset", "shared rate"}
    assert set(+case_counts) >= common_cases | expected_cases


def test_record_has_the_time_and_the_model_and_equality_ignores_it(model, model_path, population):
    person = population.draw_person()
    reference, probe = (population.draw_capture(person) for _ in range(2))
    start_time = datetime.now(UTC).replace(microsecond=0)
    decision = model.verify(reference, probe)
    assert start_time <= datetime.fromisoformat(decision.record["time"]) <= datetime.now(UTC)
    described_model = decision.record["model"]
    assert described_model["sha256"] == sha256(model_path.read_bytes()).hexdigest()
    assert described_model["multibio"] == version("multibio")
    built_in, plugin_file = described_model["packages"]
    assert built_in == {"name": "multibio", "version": version("multibio")}
    assert plugin_file["name"] == "toys.py"

    described_model["packages"].clear()
    repeated = model.verify(reference, probe)
    assert repeated == decision
    assert repeated.record["model"]["packages"] == [built_in, plugin_file]


def test_best_enrolled_sample_is_found_in_the_gallery_log(model, population, tmp_path):
    gallery = Gallery(tmp_path / "people.gallery", model)
    person = population.draw_person()
    samples = [population.draw_capture(person) for _ in range(3)]
    for sample in samples:
        gallery.enroll("ann", sample, force=True)
    gallery.enroll("bo", population.draw_capture(population.draw_person()), force=True)
    hashes = [model.template(sample).content for sample in samples]
    assert [entry["hashes"] for entry in gallery.log()[:3]] == [[value] for value in hashes]

    probe = {name: vector + 0.01 for name, vector in samples[1].items()}
    expected_pair = {"inputs": ["a", "b"], "subject": "ann", "reference": hashes[1]}
    expected_pair["probe"] = model.template(probe).content
    for result, claimed_subject, comparison_count in [
        (gallery.verify(" ann ", probe), "ann", 3),
        (gallery.identify(probe), None, 4),
    ]:
        assert result.record["claimed_subject"] == claimed_subject
        assert result.record["best_pairs"] == [expected_pair]
        assert result.record["steps"][-1]["comparison_count"] == comparison_count
        assert hashes[1] in str(result)

    attempt = {"a": [samples[0]["a"] + 0.01] * 2, "b": [samples[2]["b"] + 0.01] * 2}
    pairs = gallery.verify("ann", attempt).record["best_pairs"]
    assert {pair["reference"]: pair["inputs"] for pair in pairs} == {
        hashes[0]: ["a"],
        hashes[2]: ["b"],
    }

    gallery.remove("ann", forget=True)
    assert [entry["subject"] for entry in gallery.log() if entry["hashes"]] == ["bo"]
    assert not any(value.encode() in gallery.path.read_bytes() for value in hashes)


def test_tie_is_the_last_step(model, population, tmp_path):
    gallery = Gallery(tmp_path / "people.gallery", model)
    sample = population.draw_capture(population.draw_person())
    for subject in ("ann", "bo"):
        gallery.enroll(subject, sample, force=True)
    result = gallery.identify(sample)
    steps = result.record["steps"]
    assert [step["decision"] for step in steps[-2:]] == ["accept", "reject"]
    assert replay_decision(steps) == result.decision
    assert replay_score(steps) == result.candidates[0]["score"]


def test_json_and_trace_have_the_same_record(model, population, tmp_path, capsys):
    gallery = Gallery(tmp_path / "people.gallery", model)
    person = population.draw_person()
    gallery.enroll("ann", population.draw_capture(person))
    np.save(tmp_path / "probe.npy", person[0])
    options = ["--gallery", gallery.path, "--plugin", TESTS_DIRECTORY / "toys.py", "--json"]
    options.append(f"--probe=a={tmp_path / 'probe.npy'}")
    assert run_command("verify", *options, "--subject=ann", "--trace", tmp_path / "trace") == 0
    record = json.loads(capsys.readouterr().out)["record"]
    assert json.loads((tmp_path / "trace/trace.json").read_text())["record"] == record
    assert record["steps"][1]["missing_matchers"] == ["second.score"]
    assert run_command("identify", *options) == 0
    identification_record = json.loads(capsys.readouterr().out)["record"]
    assert identification_record | {"time": record["time"], "claimed_subject": "ann"} == record
