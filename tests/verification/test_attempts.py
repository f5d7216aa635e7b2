"""Attempts of several samples: frames, instances, steps and quality limits."""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from command_line import run_command
from multibio import (
    Failure,
    Gallery,
    GraphError,
    InputError,
    Registry,
    Template,
    cluster,
    evaluate,
    train,
)

TESTS_DIRECTORY = Path(__file__).parents[1]
PLUGIN = """
import numpy as np
import multibio
from multibio.toolkit.cosine import UnitMatcher

class Pair(multibio.Preprocessor):
    instance_count = 2
    def process(self, image):
        return image

class Length(multibio.Quality):
    measures = ("length", "first")
    def measure(self, image):
        return np.array([np.linalg.norm(image.data), image.data[0]])

class Pooling(UnitMatcher):
    def extract(self, image):
        return image.data / np.linalg.norm(image.data)
    def pool(self, templates, weights):
        pooled_counts.append(len(templates))
        return weights @ templates

class Pixels(multibio.Matcher):
    direction = "distance"
    shows_appearance = False
    def extract(self, image):
        extracted_ids.append(image.meta.get("frame"))
        return np.atleast_3d(image.data)[::8, ::8, 0].astype(float)
    def compare(self, reference, probe):
        return np.abs(reference - probe).mean()

pooled_counts, extracted_ids = [], []
multibio_preprocessors = multibio.hookimpl(lambda: {"pair": Pair})
multibio_qualities = multibio.hookimpl(lambda: {"length": Length})
multibio_matchers = multibio.hookimpl(lambda: {"pooling": Pooling, "pixels": Pixels})
"""
GRAPHS = """
graphs:
  hands:
    inputs: [a]
    nodes:
      hand:  {preprocessor: pair, from: a}
      score: {matcher: point, from: hand}
    output: score
  pooled: {inputs: [a], nodes: {score: {matcher: pooling, from: a}}, output: score}
  frames: {inputs: [image], nodes: {score: {matcher: pixels, from: image}}, output: score}
  steps:
    inputs: [a, b]
    nodes:
      weak:   {matcher: point, from: a, with: {last: 3}}
      strong: {matcher: point, from: b, with: {tag: b}}
      chosen: {selector: cascade, from: [weak, strong], with: {false_accepts: 0.002}}
    output: chosen
  limited:
    inputs: [a, b]
    nodes:
      both:    {graph: both}
      quality: {quality: length, from: a}
      limits:  {gate: limits, from: quality, with: {min: {length: 0.5}}}
    output: both
  two-limits:
    inputs: [a]
    nodes:
      score:   {matcher: point, from: a}
      quality: {quality: length, from: a}
      strict:  {gate: limits, from: quality, with: {min: {length: 0.5}, applies_to: enrolment}}
      loose:   {gate: limits, from: quality, with: {min: {length: 0.3}}}
    output: score
"""


@pytest.fixture
def registry(tmp_path):
    (tmp_path / "attempt_toys.py").write_text(PLUGIN)
    (tmp_path / "graphs.yaml").write_text(GRAPHS)
    files = [TESTS_DIRECTORY / "toys.yaml", tmp_path / "graphs.yaml"]
    return Registry(files, [TESTS_DIRECTORY / "toys.py", tmp_path / "attempt_toys.py"])


@pytest.fixture
def plugin(registry):
    return sys.modules["multibio_file_attempt_toys"]


@pytest.fixture
def rng():
    return np.random.default_rng(5)


@pytest.fixture
def train_graph(registry, rng, without_guards):
    def train_on_vectors(graph, noise=0.3, **options):
        subjects = np.arange(60).repeat(3)
        a, b = rng.normal(size=(2, 60, 8))[:, subjects] + noise * rng.normal(size=(2, 180, 8))
        columns = {"subject": subjects, "a": list(a), "b": list(b)}
        return train(graph, columns, fmr=0.01, registry=registry, **options)

    return train_on_vectors


def draw_frames(rng, person, count, noise=0.3):
    return list(person + noise * rng.normal(size=(count, 8)))


def build_attempt_manifest(rng, frame_count, noise):
    """One reference and one attempt for each of 100 subjects."""
    subjects = np.arange(100).repeat(frame_count + 1)
    roles = np.tile(["reference", *["probe"] * frame_count], 100)
    vectors = rng.normal(size=(100, 8))[subjects] + noise * rng.normal(size=(len(subjects), 8))
    return {"subject": subjects, "role": roles, "attempt": roles, "a": list(vectors)}


def test_more_frames_reject_fewer_users_at_the_stated_fmr(train_graph, registry, rng, tmp_path):
    path = tmp_path / "point.model"
    train_graph("point", noise=0.5, save=path)
    fnmrs = {}
    for frame_count in (1, 3, 10):
        manifest = build_attempt_manifest(rng, frame_count, noise=0.5)
        result = evaluate(str(path), manifest, registry=registry, fmrs=[0.01])
        (system,) = result.metrics["systems"].values()
        rates = system["at_fmr"]["0.01"]["trained"]
        assert len(result.scores) == 100 * 100
        assert rates["fmr"] <= 0.015
        fnmrs[frame_count] = rates["fnmr"]
    assert max(fnmrs[3], fnmrs[10]) < fnmrs[1]


def test_evaluate_verify_and_gallery_agree_on_an_attempt(train_graph, registry, rng, tmp_path):
    model = train_graph("normalised", save=tmp_path / "model")
    manifest = build_attempt_manifest(rng, 3, noise=0.3)
    scores = evaluate(str(model.file), manifest, registry=registry).scores
    reference, *probe = manifest["a"][:4]
    gallery = Gallery(tmp_path / "people.gallery", model)
    gallery.enroll("ann", reference)
    expected = pytest.approx(scores[str(model.file)][0], abs=1e-5)
    assert model.verify(reference, probe).score == expected
    assert model.verify(reference, {"a": probe}).score == expected
    assert (
        model.verify(reference, Template.from_bytes(bytes(model.template(probe)))).score == expected
    )
    assert gallery.verify("ann", probe).score == expected
    assert gallery.identify(probe).candidates[0]["score"] == expected


def test_repeating_a_sample_changes_nothing(train_graph, rng):
    model = train_graph("point")
    reference, probe = draw_frames(rng, rng.normal(size=8), 2)
    expected = pytest.approx(model.verify(reference, probe).score)
    assert model.verify([reference] * 3, [probe] * 100).score == expected


def test_only_the_sharp_frames_of_an_animation_are_processed(
    registry, plugin, create_texture, rng, tmp_path
):
    def draw_image(subject):
        pixels = 200 * create_texture(subject, (64, 64)) + rng.uniform(0, 20, (64, 64))
        return pixels.astype(np.uint8)

    subjects = np.arange(20).repeat(2)
    manifest = {"subject": subjects, "image": list(map(draw_image, subjects))}
    model = train("frames", manifest, fmr=0.01, registry=registry)
    frames = [draw_image(99) for _ in range(12)]
    sharp_indices = [1, 4, 8, 9]
    for index in set(range(12)) - set(sharp_indices):
        frames[index] = cv2.GaussianBlur(frames[index], (0, 0), 4)
    first, *others = map(Image.fromarray, frames)
    first.save(tmp_path / "clip.png", save_all=True, append_images=others)

    plugin.extracted_ids.clear()
    decision = model.verify(draw_image(99), tmp_path / "clip.png")
    counted = [sample for sample in decision.evidence["samples"] if sample["side"] == "probe"]
    assert decision
    assert [sample["frame"] for sample in counted] == sharp_indices
    assert len(plugin.extracted_ids) == 1 + len(sharp_indices)
    assert "clip.png (frame 8)" in str(decision)


def test_failed_frames_are_replaced_and_a_veto_or_unreadable_one_is_fatal(train_graph, rng):
    model = train_graph("gated-point")
    reference, *frames = draw_frames(rng, rng.normal(size=8), 3)
    live = np.zeros(8) + 1
    blank_frames = [np.zeros(8)] * 6
    assert model.verify({"a": reference}, {"a": blank_frames + frames, "b": [live] * 8})
    vetoed = model.verify({"a": reference}, {"a": frames, "b": [live, 30 * live]})
    assert (vetoed.decision, len(vetoed.evidence["vetoes"])) == ("reject", 1)
    with pytest.raises(InputError, match="not an image"):
        model.verify({"a": reference}, {"a": [*frames, b"text"], "b": [live] * 3})
    with pytest.raises(InputError, match="has 0 samples"):
        model.verify({"a": reference}, [])


def test_frames_of_two_people_are_never_pooled_into_one_template(train_graph, plugin, rng):
    model = train_graph("pooled", noise=0.1)
    first, second = np.eye(8)[:2] * 3
    frames = draw_frames(rng, first, 2, 0.01) + draw_frames(rng, second, 1, 0.01)
    assert model.verify(first, frames)
    assert plugin.pooled_counts == [2, 2]
    assert not model.verify(first + second, frames)


def test_swapped_instances_match_and_add_evidence(train_graph, rng):
    model = train_graph("hands")
    hands = rng.normal(size=(2, 8))
    references, probes = ([draw_frames(rng, hand, 1)[0] for hand in hands] for _ in range(2))
    single_scores = [model.verify(*pair).score for pair in zip(references, probes, strict=True)]
    swapped = model.verify(references, probes[::-1]).score
    assert swapped == pytest.approx(model.verify(references, probes).score)
    assert swapped > max(single_scores)
    assert model.verify(references, [probes[0]] * 2).score < single_scores[0]


def test_stated_positions_compare_like_with_like(train_graph, rng, tmp_path):
    model = train_graph("hands")
    hands = list(rng.normal(size=(2, 8)))
    probes = [draw_frames(rng, hand, 1)[0] for hand in hands]
    assert model.verify(hands, probes, {"position": ["left", "right"]})
    swapped = {"reference.position": "left,right", "probe.position": "right,left"}
    assert model.verify(hands, probes, swapped).decision == "reject"
    other = model.verify(hands[0], probes[0], {"position": "left", "probe.position": "Right"})
    assert other.decision == "none"
    assert "is left, and the probe's is right" in other.evidence["remarks"][0]
    with pytest.raises(InputError, match=r"2 positions are stated .* has 1 sample"):
        model.verify(hands, probes[0], {"position": "left,right"})

    gallery = Gallery(tmp_path / "people.gallery", model)
    for hand, position in zip(hands, ["left", "right"], strict=True):
        gallery.enroll("ann", hand, {"position": position})
    decision = gallery.verify("ann", probes[0], {"position": "left"})
    assert (decision.decision, decision.threshold) == ("accept", model.facts["threshold"])
    assert not gallery.verify("ann", probes[0], {"position": "right"})


@pytest.mark.parametrize(("graph", "is_enrolled"), [("hands", True), ("point", False)])
def test_only_an_input_with_instances_enrols_samples_that_differ(
    train_graph, rng, tmp_path, graph, is_enrolled
):
    gallery = Gallery(tmp_path / "people.gallery", train_graph(graph))
    gallery.enroll("bo", rng.normal(size=8))
    samples = list(rng.normal(size=(2, 8)))
    manifest = {"subject": ["ann"] * 2, "attempt": ["1"] * 2, "a": samples}
    (enrolment,) = gallery.enroll_all(manifest)
    assert enrolment.outcome == ("enrolled" if is_enrolled else "refused")
    assert gallery.subjects().get("ann", 0) == 2 * is_enrolled


def test_attempt_with_an_enrolled_persons_sample_is_refused_whole(train_graph, rng, tmp_path):
    gallery = Gallery(tmp_path / "people.gallery", train_graph("hands"))
    enrolled_hand, new_hand = rng.normal(size=(2, 8))
    gallery.enroll("ann", enrolled_hand)
    with pytest.raises(Failure, match="it matches 'ann'"):
        gallery.enroll("bo", [new_hand, enrolled_hand + 0.01])
    assert gallery.subjects() == {"ann": 1}


def test_undecided_cascade_asks_for_the_next_input(train_graph, toys, rng):
    model = train_graph("steps")
    outcomes = set()
    for _ in range(30):
        person = rng.normal(size=(2, 8))
        for probe_person in (person, rng.normal(size=(2, 8))):
            reference = dict(zip("ab", person, strict=True))
            probe = dict(zip("ab", probe_person + 0.3 * rng.normal(size=(2, 8)), strict=True))
            template = model.template({"a": probe["a"]})
            decision = model.verify(reference, template)
            outcomes.add((decision.decision, decision.next_input))
            if decision.next_input:
                assert "Add 'b'" in decision.reason
                assert model.verify({"a": reference["a"]}, template).decision != "none"
                decision = model.verify(reference, {"a": template, "b": probe["b"]})
            assert decision.decision == model.verify(reference, probe).decision
    assert {("none", "b"), ("reject", None)} <= outcomes
    assert "The probe failed at 'point'" in model.verify(reference, {"a": np.zeros(8)}).reason


def test_absent_required_input_is_the_next_input(train_graph, rng):
    reference = dict(zip("ab", rng.normal(size=(2, 8)), strict=True))
    decision = train_graph("both").verify(reference, {"a": reference["a"] + 0.1}, require="b")
    assert (decision.decision, decision.next_input) == ("none", "b")


def test_cli_takes_repeated_samples_and_templates(train_graph, rng, tmp_path, capsys):
    model = train_graph("both", save=tmp_path / "model")
    person = rng.normal(size=8)
    vectors = draw_frames(rng, person, 4)
    paths = [tmp_path / f"{index}.npy" for index in range(4)]
    for path, vector in zip(paths, vectors, strict=True):
        np.save(path, vector)
    common = [model.file, "--plugin", TESTS_DIRECTORY / "toys.py"]
    samples = [f"--sample=a={path}" for path in paths[1:3]]
    assert run_command("template", *common, *samples, "--out", tmp_path / "a.template") == 0
    capsys.readouterr()
    references = [f"--reference={name}={paths[0]}" for name in "ab"]
    probes = [f"--probe={tmp_path / 'a.template'}", f"--probe=b={paths[3]}"]
    assert run_command("verify", *common, *references, *probes, "--json") == 0
    expected = model.verify(dict.fromkeys("ab", vectors[0]), {"a": vectors[1:3], "b": vectors[3]})
    assert json.loads(capsys.readouterr().out)["score"] == pytest.approx(expected.score)


def test_sample_below_a_limit_is_retaken_and_not_enrolled(train_graph, rng, tmp_path):
    model = train_graph("limited")
    good = dict(zip("ab", rng.normal(size=(2, 8)), strict=True))
    poor = good | {"a": np.eye(8)[0] / 4}
    decision = model.verify(good, poor)
    (retake,) = decision.retake
    assert decision.decision == "none"
    assert retake | {"side": "probe", "input": "a", "measure": "length"} == retake
    assert (retake["value"], retake["limit"]) == (0.25, 0.5)
    assert model.verify(good, [poor, good])
    assert model.verify(good, {"b": good["b"]})
    with pytest.raises(Failure, match=r"length is 0\.25, below the limit of 0\.5"):
        Gallery(tmp_path / "people.gallery", model).enroll("ann", poor)


def test_limit_for_enrolment_leaves_verification_and_templates_alone(train_graph, rng, tmp_path):
    model = train_graph("limited", settings={"limits.applies_to": "enrolment"})
    poor = {"a": np.eye(8)[0] / 4, "b": rng.normal(size=8)}
    template = model.template(poor)
    assert model.verify(poor, template)
    assert model.template_hash == train_graph("both").template_hash
    for capture in (poor, template):
        with pytest.raises(Failure, match="low-quality"):
            Gallery(tmp_path / "people.gallery", model).enroll("ann", capture)


def test_template_names_no_limit_that_is_only_for_enrolment(train_graph):
    model = train_graph("two-limits")
    with pytest.raises(Failure, match=r"below the limit of 0\.3"):
        model.template({"a": np.eye(8)[0] / 4})


def test_limit_on_an_unknown_measure_fails_the_check(registry):
    with pytest.raises(GraphError, match="no measure is named 'size'; choose from length, first"):
        registry.graph("limited", {"limits.min": {"size": 1}})


def test_batch_calls_and_migration_take_attempts(registry, create_texture, rng, tmp_path):
    def draw_image(subject):
        pixels = 200 * create_texture(subject, (64, 64)) + rng.uniform(0, 20, (64, 64))
        return pixels.astype(np.uint8)

    def write_clip(name, subjects):
        first, *others = (Image.fromarray(draw_image(subject)) for subject in subjects)
        first.save(tmp_path / name, save_all=True, append_images=others)
        return tmp_path / name

    subjects = np.arange(20).repeat(2)
    manifest = {"subject": subjects, "image": list(map(draw_image, subjects))}
    model = train("frames", manifest, fmr=0.01, registry=registry)
    clips = [write_clip(f"{index}.png", [90 + index // 2] * 6) for index in range(4)]
    attempts = [*clips, draw_image(90)]
    assert cluster(model, attempts).clusters == [0, 0, 1, 1, 0]

    templates = model.templates(attempts)
    assert bytes(templates[0]) == bytes(model.template(clips[0]))
    expected_scores = [[model.verify(a, b).score for b in templates] for a in templates]
    np.testing.assert_allclose(model.score_matrix(templates, attempts), expected_scores)

    gallery = Gallery(tmp_path / "g", model)
    gallery.enroll_all({"subject": ["ann", "bo"], "image": [str(clips[0]), str(clips[2])]})
    sample_counts = gallery.subjects()
    assert sample_counts["ann"] > 1
    # The original of ann, and for bo a substitute in which a stranger appears too.
    files = [str(clips[0]), str(write_clip("mixed.png", [91, 95]))]
    migration = gallery.migrate(model, {"subject": ["ann", "bo"], "image": files})
    assert migration.moved == {"ann": sample_counts["ann"], "bo": 1}
    assert not gallery.verify("bo", draw_image(95))
