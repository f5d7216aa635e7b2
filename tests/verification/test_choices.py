"""An operator's options: the target FMR, required inputs, and gates."""

import numpy as np
import pytest

from multibio import Failure, Gallery, InputError, Model, Sample, evaluate, train
from multibio_face.liveness import LiveThermal
from multibio_synthetic import faces


def test_changing_the_fmr_needs_no_retraining(population, registry):
    manifest = population.write_manifest("train", 40, 3)
    strict_model, lenient_model = (
        train("both", manifest, fmr=fmr, registry=registry) for fmr in (0.001, 0.02)
    )
    pair = [population.draw_capture(population.draw_person()) for _ in range(2)]
    assert strict_model.verify(*pair, fmr=0.02) == lenient_model.verify(*pair)
    assert lenient_model.verify(*pair, fmr=0.001) == strict_model.verify(*pair)
    assert lenient_model.verify(*pair).threshold < strict_model.verify(*pair).threshold
    with pytest.raises(InputError, match=r"They support --fmr 0\.00043"):
        strict_model.verify(*pair, fmr=1e-5)


@pytest.mark.parametrize("graph", ["both", "fallback"])
def test_blank_required_input_gives_no_decision(population, registry, tmp_path, graph):
    manifest, person = population.write_manifest("train", 30, 3), population.draw_person()
    model = train(graph, manifest, fmr=0.01, registry=registry)
    reference, probe = population.draw_capture(person), population.draw_capture(person)
    blank = probe | {"b": np.zeros(8)}
    assert model.verify(reference, blank)
    assert model.verify(reference, probe, require="b")
    decision = model.verify(reference, blank, require="b")
    assert decision.decision == "none"
    assert decision.reason == "'b' is required, and gave no evidence."

    train(graph, manifest, fmr=0.01, require="b", registry=registry).save(tmp_path / "m")
    gallery = Gallery(tmp_path / "g", Model.load(tmp_path / "m", registry))
    with pytest.raises(Failure, match="all zeros"):
        gallery.enroll("ann", blank)
    gallery.enroll("ann", reference)
    assert gallery.identify(probe)
    assert gallery.identify(blank).decision == "none"
    assert gallery.verify("ann", blank).decision == "none"
    with pytest.raises(InputError, match="no matcher has an input named 'c'"):
        model.verify(reference, probe, require="c")


def test_gate_veto_rejects_and_blocks_enrolment(population, registry, tmp_path):
    train("gated", population.write_manifest("train", 30, 3), registry=registry).save(
        tmp_path / "m"
    )
    model, live = (
        Model.load(tmp_path / "m", registry),
        population.draw_capture(population.draw_person()),
    )
    attack, without_gate_input = live | {"b": np.full(8, 50.0)}, {"a": live["a"]}
    assert model.verify(live, live)
    assert model.verify(without_gate_input, live)
    assert model.verify(live, without_gate_input).decision == "none"
    for pair, side in [((live, attack), "probe"), ((attack, live), "reference")]:
        decision = model.verify(*pair)
        assert decision.decision == "reject"
        assert decision.reason == f"The gate 'max-value' vetoes the {side}: b: it is too large."

    gallery = Gallery(tmp_path / "g", model)
    with pytest.raises(Failure, match="vetoed: b: it is too large"):
        gallery.enroll("eve", attack)
    gallery.enroll("ann", live)
    for result in (gallery.identify(attack), gallery.verify("ann", attack)):
        assert result.decision == "reject"
        assert "too large" in result.reason


def test_evaluation_counts_a_veto_as_a_rejection(write_vector_manifest, registry):
    path = write_vector_manifest()
    np.save(path.parent / "s1_0b.npy", np.full(8, 50.0))
    system = evaluate("gated", path, registry=registry).metrics["systems"]["gated"]
    assert (system["doubts"]["vetoed"], system["counts"]["genuine_failed"]) == (39, 3)
    assert [failure["reason"] for failure in system["failures"]] == ["vetoed"]


@pytest.mark.parametrize("seed", range(6))
def test_live_thermal_vetoes_synthetic_attacks(seed):
    rng = np.random.default_rng(seed)
    visible, live = faces.render_face(faces.generate_face(rng), rng, 20, glasses=seed % 2 == 0)
    background = rng.normal(live.min(), 5, live.shape).astype(np.uint16)
    face_region = np.s_[len(live) // 4 : -len(live) // 4, live.shape[1] // 4 : -live.shape[1] // 4]
    printed_photo, warm_screen = live.copy(), background.copy()
    printed_photo[face_region], warm_screen[face_region] = background[face_region], live.max()
    displaced_face = np.roll(live, live.shape[1] // 3, axis=1)

    def find_veto(thermal):
        return LiveThermal().veto(Sample(visible), Sample(thermal))

    assert find_veto(live) is None
    assert all(
        map(
            find_veto, [background, printed_photo, warm_screen, displaced_face, np.zeros_like(live)]
        )
    )
