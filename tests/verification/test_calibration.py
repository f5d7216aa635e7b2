"""Calibrating a model on a site's data. The samples are synthetic vectors, unless stated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import multibio
from command_line import run_command
from multibio import Gallery, InputError, Manifest, Model, Registry, Template, calibrate
from multibio.decision.site_evidence import SiteTrials, estimate_offset
from multibio.metrics.intervals import Bootstrap
from multibio_synthetic.irises import generate_eye, render_eye

pytestmark = pytest.mark.artefact_regressions

TESTS_DIRECTORY = Path(__file__).parents[1]
FMR = 0.01
NOISE = 0.3
GRAPHS = """
graphs:
  unguarded:
    inputs: [a]
    nodes:
      score: {matcher: point, from: a}
      guard: {guard: none, from: a}
    output: score
  pair:
    inputs: [a, b]
    nodes:
      first:  {matcher: point, from: a}
      second: {matcher: point, from: b}
      fused:  {belief_fuser: logistic, from: [first, second]}
      guard:  {guard: none, from: a}
      other:  {guard: none, from: b}
    output: fused
  wrapped:
    inputs: [a]
    nodes: {inner: {model: inner.model}}
    output: inner
"""


def draw_site(subject_count, seed, spread=1.0, center=0.0, inputs="a", sample_count=3):
    """Return columns of vectors. A lower `spread` makes the subjects more alike."""
    rng = np.random.default_rng(seed)
    subjects = np.repeat(np.arange(subject_count), sample_count)
    columns = {"subject": [f"s{subject}" for subject in subjects]}
    for name in inputs:
        persons = center + spread * rng.normal(size=(subject_count, 8))
        columns[name] = persons[subjects] + NOISE * rng.normal(size=(len(subjects), 8))
    return columns


def get_record(model):
    return model.facts["calibrations"][-1]


def get_raw_thresholds(model, fmr=FMR, comparison_count=1):
    """Return each pattern's threshold in the units of the graph's output."""
    slopes, offsets, _ = zip(*model.policy.calibrations.values(), strict=True)
    return (model.policy.get_thresholds(fmr, comparison_count)[:-1] - offsets) / slopes


def compute_true_fmr(model, spread, **arguments):
    """The squared distance between two subjects' vectors has a scaled chi-squared distribution."""
    distance = max(-get_raw_thresholds(model, **arguments)[-1], 0)
    return stats.chi2.cdf(distance**2 / (2 * (spread**2 + NOISE**2)), 8)


def measure_errors(model, columns):
    """Return the FAR and the FRR, from the decisions of `evaluate`."""
    path = model.file
    columns = columns | {"split": ["test"] * len(columns["subject"])}
    result = multibio.evaluate(
        str(path), columns, pretrained=True, fmrs=[FMR], registry=model.registry
    )
    (system,) = result.metrics["systems"].values()
    rates = system["at_fmr"][f"{FMR:g}"]["trained"]
    return rates["far"], rates["frr"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("calibration")


@pytest.fixture(scope="module")
def graph_registry(directory):
    (directory / "graphs.yaml").write_text(GRAPHS)
    files = [TESTS_DIRECTORY / "toys.yaml", directory / "graphs.yaml"]
    return Registry(files, [TESTS_DIRECTORY / "toys.py"])


@pytest.fixture(scope="module")
def unguarded(graph_registry):
    return multibio.train("unguarded", draw_site(60, 0), fmr=FMR, registry=graph_registry)


@pytest.fixture(scope="module")
def guarded(graph_registry, directory):
    path = directory / "guarded.model"
    return multibio.train("point", draw_site(60, 0), fmr=FMR, registry=graph_registry, save=path)


@pytest.fixture(scope="module")
def adapted(guarded, directory):
    """It is calibrated on an unfamiliar site whose subjects are alike."""
    return calibrate(guarded, draw_site(30, 1, 0.6, center=8), save=directory / "inner.model")


def test_fifteen_subjects_tighten_missed_rates_for_verification_and_identification(unguarded):
    assert compute_true_fmr(unguarded, 0.5) > 10 * FMR
    calibrated = calibrate(unguarded, draw_site(15, 1, spread=0.5))
    assert compute_true_fmr(calibrated, 0.5) <= FMR
    assert compute_true_fmr(calibrated, 0.5, comparison_count=100) <= FMR / 100
    record = get_record(calibrated)
    assert record["threshold_change"] > 0
    assert record["after"]["far"]["interval"][1] < record["before"]["far"]["interval"][0]
    assert record["after"]["far"]["trials"] == 15 * 14 // 2 * 9


@pytest.mark.parametrize(("subject_count", "is_loosened"), [(15, False), (60, True)])
def test_loosens_only_with_enough_subject_pairs(unguarded, subject_count, is_loosened):
    calibrated = calibrate(unguarded, draw_site(subject_count, 1, spread=2))
    change = get_raw_thresholds(calibrated)[0] - get_raw_thresholds(unguarded)[0]
    assert change < -0.5 if is_loosened else change == pytest.approx(0)
    assert compute_true_fmr(calibrated, 2) <= FMR


def test_loosens_thresholds_of_groups_only_as_far_as_each_group_shows(graph_registry):
    training = draw_site(60, 0) | {"kind": ["x"] * 90 + ["y"] * 90}
    model = multibio.train("unguarded", training, fmr=FMR, worst_of="kind", registry=graph_registry)
    site = draw_site(56, 1, spread=2, sample_count=2)
    site |= {"even": ["x"] * 56 + ["y"] * 56, "uneven": ["x"] * 102 + ["y"] * 10}
    calibrated = calibrate(model, site)
    assert get_record(calibrated)["threshold_change"] == 0
    assert get_record(calibrate(calibrated, site))["threshold_change"] == 0
    assert get_record(calibrate(model, site, worst_of="uneven"))["threshold_change"] == 0
    assert get_record(calibrate(model, site, worst_of="even"))["threshold_change"] < 0


def test_small_group_without_false_accepts_raises_no_threshold(unguarded):
    """Its three subjects are alike, so it misses only the highest rates."""
    site = draw_site(15, 1, spread=2) | {"kind": ["x"] * 9 + ["y"] * 36}
    site["a"][:9] = 1.7 * np.eye(8)[np.arange(9) // 3] + 0.001 * site["a"][:9]
    calibrated = calibrate(unguarded, site, worst_of="kind")
    assert get_raw_thresholds(calibrated, 0.5) > get_raw_thresholds(unguarded, 0.5)
    assert get_record(calibrated)["threshold_change"] == 0


def test_site_without_an_input_tightens_every_pattern_that_has_its_matcher(graph_registry):
    training = draw_site(40, 0, inputs="ab")
    model = multibio.train("pair", training, fmr=FMR, require="b", registry=graph_registry)
    calibrated = calibrate(model, draw_site(15, 1, spread=0.5))
    changes = get_raw_thresholds(calibrated) - get_raw_thresholds(model)
    (matcher,) = model.policy.output.find_matchers(["a"])
    for pattern, change in zip(model.policy.calibrations, changes, strict=True):
        assert change == 0 if matcher.spec_hash in pattern else change > 0
    assert get_record(calibrated)["before"]["undecided"]["errors"] == 0
    assert calibrated.facts["required"] == ["b"]


def test_guard_learns_site_and_keeps_decisions_elsewhere(guarded, adapted, tmp_path):
    site = draw_site(40, 2, 0.6, center=8)
    assert measure_errors(guarded, site)[1] == 1
    far, frr = measure_errors(adapted, site)
    assert far <= FMR
    path = tmp_path / "trained.model"
    multibio.train("point", draw_site(30, 1, 0.6, 8), fmr=FMR, registry=guarded.registry, save=path)
    assert frr < measure_errors(Model.load(path, guarded.registry), site)[1] + 0.05
    earlier = draw_site(40, 3)
    assert measure_errors(adapted, earlier) == measure_errors(guarded, earlier)
    assert measure_errors(adapted, draw_site(10, 4, center=-8)) == (0, 1)


def test_guard_judges_pairs_that_are_unlike_the_site_as_before(adapted):
    """An artefact in one element leaves them far nearer to the site than to the training data."""
    sample = 8 + 3 * np.eye(8)[0]
    (guard,) = adapted.policy.guards
    features = [guard.component.project(sample)]
    trials = multibio.GuardTrials.of(features, features, 1.0)
    training_values, _ = guard.component.measure_domain(trials, 0)
    site_values, _ = guard.component.measure_domain(trials, 1)
    assert guard.component.measure(trials)[0] == training_values > site_values


def test_decision_record_has_the_deduction(adapted):
    reference, probe = draw_site(1, 2, 0.6, center=8)["a"][:2]
    decision = adapted.verify(reference, probe)
    steps = {step["step"]: step for step in decision.record["steps"]}
    assert steps["site"]["deduction"] > 0
    assert steps["calibration"]["score"] - steps["site"]["deduction"] == pytest.approx(
        decision.score
    )


def test_noisy_site_does_not_loosen_the_limits_at_fixed_ratios(unguarded):
    """All its scores are low, so the best offset for it would lift other impostors above 0."""
    site = draw_site(15, 3)
    site["a"] = 3 * site["a"]
    calibrated = calibrate(unguarded, site)
    reference, *_, probe = draw_site(2, 4)["a"]
    assert calibrated.verify(reference, probe).score <= unguarded.verify(reference, probe).score


def test_second_site_keeps_the_first(adapted, tmp_path):
    twice = calibrate(adapted, draw_site(30, 5, 0.8, center=-8), save=tmp_path / "twice.model")
    first_site = draw_site(30, 2, 0.6, center=8)
    assert measure_errors(twice, first_site) == measure_errors(adapted, first_site)
    far, frr = measure_errors(twice, draw_site(40, 6, 0.8, center=-8))
    assert far <= FMR
    assert frr < 0.5
    assert len(twice.facts["calibrations"]) == 2


def test_same_data_twice_changes_nothing(unguarded, adapted):
    site = draw_site(20, 1, spread=0.5)
    for model, data in [(calibrate(unguarded, site), site), (adapted, draw_site(30, 1, 0.6, 8))]:
        first, second = calibrate(model, data).facts["calibrations"]
        assert first["data_hash"] == second["data_hash"]
        assert (second["offset"], second["threshold_change"], second["adapted_guards"]) == (
            0,
            0,
            [],
        )


def test_galleries_and_templates_of_the_earlier_model_work(guarded, adapted, tmp_path):
    for center in (0, 8):
        reference, probe = center + np.random.default_rng(0).normal(0, 0.1, (2, 8))
        path = tmp_path / f"{center}.gallery"
        Gallery(path, guarded).enroll("ann", reference, force=True)
        guarded.template(reference).save(tmp_path / "ann.template")
        expected = adapted.verify(reference, probe)
        assert expected
        for actual in (
            Gallery(path, adapted).verify("ann", probe),
            adapted.verify(Template.load(tmp_path / "ann.template"), probe),
        ):
            assert (actual.decision, actual.score) == ("accept", pytest.approx(expected.score))
        assert adapted.verify(reference, [probe, probe + 0.01])


def test_gallery_stores_calibrated_model_without_originals(guarded, adapted, tmp_path):
    reference, probe = 8 + np.random.default_rng(0).normal(0, 0.1, (2, 8))
    path = tmp_path / "people.gallery"
    Gallery(path, guarded).enroll("ann", reference, force=True)
    gallery = Gallery(path, registry=guarded.registry)
    assert not gallery.verify("ann", probe)

    with pytest.raises(InputError, match="give a manifest of the original samples"):
        gallery.migrate(Model.load("iris"))
    assert gallery.migrate(adapted).moved == {"ann": 1}
    assert Gallery(path, registry=guarded.registry).verify("ann", probe)


def test_model_node_keeps_the_deduction_and_can_be_calibrated(adapted, graph_registry, tmp_path):
    wrapped = Model.load("wrapped", graph_registry)
    reference, probe = draw_site(1, 2, 0.6, center=8)["a"][:2]
    assert wrapped.verify(reference, probe).score == pytest.approx(
        adapted.verify(reference, probe).score
    )
    Gallery(tmp_path / "people.gallery", wrapped).enroll("ann", reference, force=True)
    calibrated = calibrate(wrapped, draw_site(20, 5, 0.8, center=-8))
    assert get_record(calibrated)["adapted_guards"]
    assert Gallery(tmp_path / "people.gallery", calibrated).verify("ann", probe)


def test_wrong_label_is_named_and_raises_no_threshold(unguarded, caplog):
    site = draw_site(15, 1, spread=2, sample_count=6)
    site["subject"][:3] = ["s1"] * 3
    site["id"] = [f"row{index}" for index in range(90)]
    site["a"][13] = site["a"][12]
    calibrated = calibrate(unguarded, site)
    record = get_record(calibrated)
    assert record["before"]["far"]["rate"] > FMR / 10
    assert get_raw_thresholds(calibrated, FMR / 10) == pytest.approx(
        get_raw_thresholds(unguarded, FMR / 10)
    )
    assert record["samples"] == 89
    assert "1 pair(s) of subjects" in caplog.text
    assert any(f"row{index} " in caplog.text for index in range(3))


@pytest.mark.parametrize(
    ("site", "message"),
    [
        (draw_site(5, 1), "needs 300 impostor trials"),
        (draw_site(3, 1, sample_count=20), "at least 4 subjects"),
        (draw_site(40, 1, sample_count=1), "no genuine trials"),
        (draw_site(20, 1) | {"a": np.arange(60)[:, None] * np.eye(9)[8]}, "samples failed"),
    ],
)
def test_too_little_data_is_an_error(unguarded, site, message):
    with pytest.raises(multibio.MultibioError, match=message):
        calibrate(unguarded, site)


def test_refuses_to_overwrite_the_model(guarded):
    with pytest.raises(InputError, match="another file"):
        calibrate(guarded, draw_site(15, 1), save=guarded.file)
    assert guarded.file.read_bytes() == guarded.content


@pytest.mark.parametrize("true_offset", [-3, 0, 3])
def test_offset_approaches_that_of_gaussian_ratios_with_more_subjects(true_offset):
    """Ratios from N(±2, 2²) are calibrated."""
    offsets = []
    for subject_count in (8, 200):
        subjects = np.repeat(np.arange(subject_count), 3)
        pairs = np.transpose(np.triu_indices(len(subjects), 1))
        genuine = np.equal(*subjects[pairs].T)
        llrs = np.random.default_rng(0).normal(np.where(genuine, 2, -2) - true_offset, 2)
        bootstrap = Bootstrap(subjects, np.arange(len(subjects)))
        offsets.append(estimate_offset(SiteTrials(llrs, genuine, pairs, bootstrap)))
    assert offsets[1] == pytest.approx(true_offset, abs=0.3)
    assert abs(offsets[0]) <= abs(offsets[1])


@pytest.mark.parametrize("version", ["1", "2"])
def test_command_keeps_stored_gallery_working(version, synthetic_manifest, tmp_path, capsys):
    """The samples are synthetic faces, with stripes that the guards do not know."""
    directory = TESTS_DIRECTORY / "stored" / version
    manifest = Manifest.read(synthetic_manifest)
    for row, (file,) in enumerate(zip(*manifest.files(["visible"]).values(), strict=True)):
        path = tmp_path / "site" / str(manifest.subjects[row]) / f"{row}.png"
        if manifest.subjects[row] < 4:
            path.parent.mkdir(parents=True, exist_ok=True)
            image = np.atleast_3d(multibio.read_image(file)).mean(axis=2)
            gain = 0.9 + 0.1 * np.sin(np.arange(image.shape[1]))
            multibio.write_image(path, (image * gain).astype(np.uint8))
    new_path = tmp_path / "new.model"
    arguments = directory / "faces.model", tmp_path / "site", "--out", new_path, "--json"
    assert run_command("calibrate", *arguments) == 0
    output = json.loads(capsys.readouterr().out)
    assert (output["manifest"], output["subjects"]) == ("site", 4)
    assert output["adapted_guards"]

    old, new = Model.load(directory / "faces.model"), Model.load(new_path)
    gallery_path = shutil.copy(directory / "people.gallery", tmp_path)
    migrated_path = shutil.copy(gallery_path, tmp_path / "migrated.gallery")
    Gallery(migrated_path, old).subjects()  # one of format 1 stores its model on first use
    assert run_command("gallery", "migrate", migrated_path, "--model", new_path) == 0
    for path, model in [(gallery_path, new), (gallery_path, old), (migrated_path, None)]:
        assert (
            Gallery(path, model).identify(directory / "probe.png").subject
            == (json.loads((directory / "expected.json").read_text())["verification"]["subject"])
        )
    # A template of these formats has the model's id, and names its columns by node index.
    template = old.template(directory / "probe.png")
    old_names = {name: alias for alias, name in old.column_aliases.items()}
    record = {old_names.get(name, name): value for name, value in template.record.items()}
    assert new.verify(Template(old.extraction, "", record), directory / "probe.png")
    assert "Errors on held-out subjects" in str(new)


def test_ready_made_model_keeps_its_gallery(tmp_path):
    """The samples are synthetic irises."""
    rng = np.random.default_rng(0)
    eyes = [generate_eye(rng) for _ in range(10)]
    images = [render_eye(eye, rng) for eye in eyes for _ in range(3)]
    model = Model.load("iris")
    Gallery(tmp_path / "eyes.gallery", model).enroll("ann", images[0])
    calibrated = calibrate(
        model, {"subject": [f"s{row // 3}" for row in range(30)], "iris": images}
    )
    assert calibrated.extraction != model.extraction
    assert get_record(calibrated)["holds_within_groups"]
    assert Gallery(tmp_path / "eyes.gallery", calibrated).verify("ann", images[1])
    assert calibrated.verify(model.template(images[0]), images[1])
