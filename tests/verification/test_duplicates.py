"""A decision reports when its probe is the same sample as its reference."""

from io import BytesIO

import numpy as np
import pytest

from multibio import Gallery, Template
from multibio.verification import duplicates

FORMS = ["path", "bytes", "array", "template"]


def read_named_bytes(path):
    """A file's content in memory. The suffix of its name selects the reader."""
    stream = BytesIO(path.read_bytes())
    stream.name = "upload.npy"
    return stream


@pytest.fixture
def convert_capture(model, tmp_path):
    """Converts a capture of arrays to one of `FORMS`."""

    def convert_to_form(capture, form):
        directory = tmp_path / str(len(list(tmp_path.iterdir())))
        directory.mkdir()
        paths = {name: directory / f"{name}.npy" for name in capture}
        for name, path in paths.items():
            np.save(path, capture[name])
        return {
            "path": paths,
            "bytes": {name: read_named_bytes(path) for name, path in paths.items()},
            "array": capture,
            "template": Template.from_bytes(model.template(paths).to_bytes()),
        }[form]

    return convert_to_form


@pytest.mark.parametrize("probe_form", FORMS)
@pytest.mark.parametrize("reference_form", FORMS)
def test_verify_reports_duplicate_inputs(
    model, population, convert_capture, reference_form, probe_form
):
    person = population.draw_person()
    reference, genuine = population.draw_capture(person), population.draw_capture(person)
    for expected in [], ["b"], ["a", "b"]:
        probe = genuine | {name: reference[name] for name in expected}
        decision = model.verify(
            convert_capture(reference, reference_form), convert_capture(probe, probe_form)
        )
        assert decision.evidence["duplicate_inputs"] == expected
        assert str(decision).count("is the same sample as the reference") == len(expected)


@pytest.mark.parametrize("form", FORMS)
def test_gallery_reports_duplicate_inputs(model, population, convert_capture, tmp_path, form):
    gallery, person = Gallery(tmp_path / "people.gallery", model), population.draw_person()
    first, second, genuine = (population.draw_capture(person) for _ in range(3))
    gallery.enroll("bob", population.draw_capture(population.draw_person()))
    for capture in first, second:
        gallery.enroll("ann", convert_capture(capture, "path"))
    for expected in [], ["b"], ["a", "b"]:
        probe = genuine | {name: second[name] for name in expected}
        assert (
            gallery.verify("ann", convert_capture(probe, form)).evidence["duplicate_inputs"]
            == expected
        )
        identification = gallery.identify(convert_capture(probe, form))
        assert identification.duplicate_inputs == expected
        assert str(identification).count("as the enrolled sample of 'ann'") == len(expected)


@pytest.mark.parametrize("form", ["path", "bytes", "template"])
def test_content_hashes_detect_duplicates_of_small_templates(
    model, population, convert_capture, tmp_path, monkeypatch, form
):
    monkeypatch.setattr(duplicates, "MIN_TEMPLATE_BYTES", 1000)
    gallery, capture = (
        Gallery(tmp_path / "people.gallery", model),
        population.draw_capture(population.draw_person()),
    )
    reference = convert_capture(capture, "path")
    gallery.enroll("ann", reference)
    decision = model.verify(reference, convert_capture(capture, form))
    assert decision.evidence["duplicate_inputs"] == ["a", "b"]
    assert gallery.identify(convert_capture(capture, form)).duplicate_inputs == ["a", "b"]
