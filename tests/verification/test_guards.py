"""The guard mechanism, with a toy guard that reads an element which the matchers ignore."""

import numpy as np
import pytest

from multibio import Gallery, Model, PluginError, Template, evaluate, train

NO_GUARDS = {"guard.guard": "none"}


def add_artefact(capture, value=50.0):
    return capture | {"a": np.append(capture["a"][:-1], value)}


@pytest.fixture
def manifest(population):
    return population.write_manifest("train", 30, 3)


@pytest.fixture
def guarded_model(manifest, registry):
    return train("guarded-pair", manifest, fmr=0.01, registry=registry)


def test_withheld_evidence_gives_no_decision_and_the_same_score(guarded_model, population):
    person = population.draw_person()
    reference, probe = (population.draw_capture(person, "a") for _ in range(2))
    clean = guarded_model.verify(reference, probe)
    withheld = guarded_model.verify(add_artefact(reference, 70), add_artefact(probe))
    assert (clean.decision, withheld.decision) == ("accept", "none")
    assert withheld.score == clean.score
    assert "'guard' withholds 'a': the smaller last element is 50, above the limit of 10" in (
        withheld.reason
    )
    (finding,) = withheld.evidence["withheld"]
    assert (finding["inputs"], finding["value"], finding["limit"]) == (["a"], 50, 10)
    assert withheld.evidence["unfamiliar"] == {"a": 50}
    assert guarded_model.verify(reference, add_artefact(probe))


def test_remaining_inputs_decide_alone(guarded_model, population):
    person, other_person = population.draw_person(), population.draw_person()
    reference, probe = (add_artefact(population.draw_capture(person)) for _ in range(2))
    decision = guarded_model.verify(reference, probe)
    remaining_score = guarded_model.verify({"b": reference["b"]}, {"b": probe["b"]}).score
    assert decision.decision == "accept"
    assert f"log-likelihood ratio of {remaining_score:.2f}" in decision.reason

    impostor = probe | population.draw_capture(other_person, "b")
    assert guarded_model.verify(reference, impostor).decision == "reject"


def test_guard_never_causes_an_accept(guarded_model, population):
    person = population.draw_person()
    reference = add_artefact(population.draw_capture(person))
    probe = add_artefact(population.draw_capture(person) | {"a": reference["a"] + 30})
    assert guarded_model.verify({"b": reference["b"]}, {"b": probe["b"]})
    assert guarded_model.verify(reference, probe).decision == "none"


def test_withheld_required_input_gives_no_decision(guarded_model, population):
    person = population.draw_person()
    reference, probe = (add_artefact(population.draw_capture(person)) for _ in range(2))
    assert guarded_model.verify(reference, probe, require="b")
    assert guarded_model.verify(reference, probe, require="a").decision == "none"


def test_probe_that_the_guard_cannot_process_is_withheld(guarded_model, population):
    reference = population.draw_capture(population.draw_person(), "a")
    decision = guarded_model.verify(reference, add_artefact(reference, np.inf))
    assert decision.decision == "none"
    assert "could not assess the samples" in decision.reason


def test_settings_configure_and_remove_a_guard(manifest, registry, population):
    reference = add_artefact(population.draw_capture(population.draw_person(), "a"))
    for settings in ({"guard.limit": 60}, NO_GUARDS):
        model = train("guarded-pair", manifest, registry=registry, settings=settings)
        assert model.verify(reference, reference)


def test_evaluation_curves_ignore_guards_and_trained_rates_do_not(write_vector_manifest, registry):
    path = write_vector_manifest()
    guarded, unguarded = (
        evaluate("guarded-pair", path, registry=registry, settings=settings, fmrs=[0.01])
        for settings in (
            {"guard.limit": 0, "other.guard": "magnitude", "other.limit": 0},
            NO_GUARDS,
        )
    )
    assert guarded.scores.equals(unguarded.scores)
    guarded, unguarded = (run.metrics["systems"]["guarded-pair"] for run in (guarded, unguarded))
    assert guarded["eer"] == unguarded["eer"]
    assert guarded["doubts"]["unfamiliar"] > unguarded["doubts"]["unfamiliar"] == 0
    guarded, unguarded = (system["at_fmr"]["0.01"]["trained"] for system in (guarded, unguarded))
    assert guarded["no_decision"]["genuine"] > unguarded["no_decision"]["genuine"] == 0
    assert guarded["gar"] < unguarded["gar"]


def test_identify_names_the_subject_whom_the_remaining_evidence_supports(
    guarded_model, population, tmp_path
):
    gallery = Gallery(tmp_path / "people.gallery", guarded_model)
    persons = [population.draw_person() for _ in range(3)]
    for index, person in enumerate(persons):
        enrolment = gallery.enroll(
            str(index), add_artefact(population.draw_capture(person)), force=True
        )
        assert enrolment.unfamiliar == ["a"]
    probe = add_artefact(population.draw_capture(persons[1]))
    assert gallery.identify(probe).subject == "1"
    assert gallery.identify({"a": probe["a"]}).decision == "none"


def test_reference_from_a_model_without_the_guard_leaves_the_probe_to_decide(
    manifest, registry, guarded_model, population, tmp_path
):
    unguarded_model = train("guarded-pair", manifest, registry=registry, settings=NO_GUARDS)
    capture = population.draw_capture(population.draw_person(), "a")
    Gallery(tmp_path / "people.gallery", unguarded_model).enroll("ann", capture)
    gallery = Gallery(tmp_path / "people.gallery", guarded_model)
    template = Template.from_bytes(bytes(unguarded_model.template(capture)))
    assert gallery.verify("ann", capture)
    assert guarded_model.verify(template, capture)
    assert guarded_model.verify(template, template)
    assert gallery.verify("ann", add_artefact(capture)).decision == "none"
    assert guarded_model.verify(template, add_artefact(capture)).decision == "none"


def test_retraining_with_the_same_matchers_keeps_a_gallery_usable(population, registry, tmp_path):
    """The second model has another cohort, other guards, another fusion and a further node."""
    first_model = train("dsm-pair", population.write_manifest("first", 30, 3), registry=registry)
    second_model = train(
        "dsm-pair",
        population.write_manifest("second", 40, 3),
        registry=registry,
        settings={"fused.belief_fuser": "logistic"},
    )
    persons = [population.draw_person() for _ in range(4)]
    references = [population.draw_capture(person) for person in persons]
    for index, model in enumerate([first_model, first_model, second_model, second_model]):
        Gallery(tmp_path / "people.gallery", model).enroll(str(index), references[index])

    for model in (first_model, second_model):
        gallery = Gallery(tmp_path / "people.gallery", model)
        assert gallery.model is model
        for index, person in enumerate(persons):
            probe = population.draw_capture(person)
            expected = model.verify(references[index], probe)
            assert gallery.verify(str(index), probe).score == expected.score
            best = gallery.identify(probe).candidates[0]
            assert (best["subject"], best["score"]) == (str(index), expected.score)
            template = first_model.template(references[index])
            assert model.verify(template, probe).score == expected.score


def test_default_guard_withholds_vectors_from_a_saturated_sensor(write_vector_manifest, registry):
    path = write_vector_manifest(subjects=60)
    for file in path.parent.glob("*a.npy"):
        is_test_subject = int(file.name[1:].partition("_")[0]) % 2
        if is_test_subject:
            np.save(file, 0.2 * np.load(file) + 8)
    system = evaluate("point", path, registry=registry).metrics["systems"]["point"]
    assert system["at_fmr"]["0.01"]["trained"]["fmr"] == 0
    assert system["doubts"]["unfamiliar"] == 120 * 119 // 2


def test_feature_matrices_get_no_image_guard(registry):
    rng = np.random.default_rng(0)
    subjects = np.arange(12).repeat(3)
    features = rng.normal(size=(12, 40, 20))[subjects] + rng.normal(size=(36, 40, 20))
    model = train("point", {"subject": subjects, "a": list(features)}, registry=registry)
    assert [guard.method for guard in model.policy.guards] == ["template-novelty"]


def test_guard_that_breaks_its_contract_is_named(guarded_model, toys, population, monkeypatch):
    monkeypatch.setattr(toys.Magnitude, "measure", lambda *_: (np.zeros((2, 2)), 1))
    capture = population.draw_capture(population.draw_person())
    with pytest.raises(PluginError, match=r"node 'guard' \(guard 'magnitude'\).*shape \(2, 2\)"):
        Model(guarded_model.content, guarded_model.registry).verify(capture, capture)


def test_guard_on_a_matcher_that_the_output_does_not_use_still_runs(manifest, registry, population):
    model = train("guarded-by-template", manifest, fmr=0.01, registry=registry)
    capture = population.draw_capture(population.draw_person(), "a")
    assert model.verify(capture, capture)
    assert model.verify(add_artefact(capture), add_artefact(capture)).decision == "none"


def test_template_without_guard_features_can_be_enrolled(
    manifest, registry, guarded_model, population, tmp_path
):
    capture = population.draw_capture(population.draw_person())
    template = train("guarded-pair", manifest, registry=registry, settings=NO_GUARDS).template(
        capture
    )
    gallery = Gallery(tmp_path / "people.gallery", guarded_model)
    assert gallery.enroll("ann", template).outcome == "enrolled"
    assert gallery.verify("ann", capture)


def test_nan_withholds_and_an_empty_selection_keeps_its_columns(
    guarded_model, toys, population, monkeypatch
):
    def measure(self, trials):
        assert trials[np.zeros(len(trials), bool)].probes.shape == (0, 1)
        return np.full(len(trials), np.nan), 1

    monkeypatch.setattr(toys.Magnitude, "measure", measure)
    capture = population.draw_capture(population.draw_person(), "a")
    assert guarded_model.verify(capture, capture).decision == "none"


def test_tie_is_rejected_however_few_candidates_are_listed(guarded_model, population, tmp_path):
    gallery = Gallery(tmp_path / "people.gallery", guarded_model)
    capture = population.draw_capture(population.draw_person())
    for subject in ("ann", "bo"):
        gallery.enroll(subject, capture, force=True)
    assert gallery.identify(capture, top=0).decision == "reject"
