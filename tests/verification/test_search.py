"""Large galleries: shortlists, incremental reads, and erasure."""

import shutil
from unittest.mock import create_autospec

import numpy as np
import pytest

from multibio import Failure, Gallery, train
from multibio.gallery import index
from multibio.storage.gallery.block_table import BlockTable

EMBEDDING_LENGTH = 64
MAX_EXHAUSTIVE_SAMPLES = 100


def add_noise(centres, rng):
    return (centres + 0.4 * rng.normal(size=centres.shape)).astype(np.float32)


def get_template_bytes(model, vector):
    (column_name,) = model.layout.required_names
    return model.template(vector).record[column_name].tobytes()


@pytest.fixture(scope="module")
def model():
    rng, subjects = np.random.default_rng(0), np.arange(150).repeat(4)
    embeddings = add_noise(rng.normal(size=(150, EMBEDDING_LENGTH))[subjects], rng)
    return train("embedding", {"subject": subjects, "embedding": embeddings}, fmr=0.01)


@pytest.fixture(scope="module")
def enrolled_gallery(model, tmp_path_factory):
    """3,000 subjects and their embeddings. A test that changes the gallery must copy it."""
    centres = np.random.default_rng(1).normal(size=(3000, EMBEDDING_LENGTH)).astype(np.float32)
    gallery = Gallery(tmp_path_factory.mktemp("search") / "g", model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "MAX_EXHAUSTIVE_SAMPLES", MAX_EXHAUSTIVE_SAMPLES)
        enrolments = gallery.enroll_all({"subject": np.arange(3000), "embedding": centres})
    assert np.mean([result.outcome == "enrolled" for result in enrolments]) > 1 - 2 * model.fmr
    return gallery, centres


@pytest.fixture
def large_gallery(enrolled_gallery, monkeypatch):
    """`enrolled_gallery`, with a limit that makes it search a shortlist."""
    monkeypatch.setattr(index, "MAX_EXHAUSTIVE_SAMPLES", MAX_EXHAUSTIVE_SAMPLES)
    return enrolled_gallery


def test_shortlist_search_equals_exhaustive_search(large_gallery, monkeypatch):
    gallery, centres = large_gallery
    probes = add_noise(np.vstack([centres[::150], -centres[:10]]), np.random.default_rng(2))
    shortlisted = [gallery.identify(probe) for probe in probes]
    top_subjects = [result.candidates[0]["subject"] for result in shortlisted[:20]]
    assert top_subjects == list(map(str, range(0, 3000, 150)))
    assert sum(map(bool, shortlisted[:20])) > 17
    assert not any(shortlisted[20:])
    monkeypatch.setattr(index, "MAX_EXHAUSTIVE_SAMPLES", 10**6)
    assert [gallery.identify(probe) for probe in probes] == shortlisted


def test_detects_duplicates_in_a_large_gallery(large_gallery):
    gallery, centres = large_gallery
    duplicates = add_noise(centres[::300], np.random.default_rng(3))
    enrolments = gallery.enroll_all(
        {"subject": [f"new{number}" for number in range(10)], "embedding": duplicates}
    )
    assert {result.outcome for result in enrolments} == {"refused"}


def test_reads_only_changed_blocks_and_removal_erases_bytes(large_gallery, monkeypatch, tmp_path):
    shared_gallery, centres = large_gallery
    gallery = Gallery(shutil.copy(shared_gallery.path, tmp_path), shared_gallery.model)
    assert gallery.identify(centres[700]).subject == "700"
    template_bytes = get_template_bytes(gallery.model, centres[700])
    assert template_bytes in gallery.path.read_bytes()
    other_gallery, original_size = Gallery(gallery.path), gallery.path.stat().st_size
    other_gallery.remove("700")
    other_gallery.enroll("new", -centres[5], force=True)
    assert template_bytes not in gallery.path.read_bytes()
    assert gallery.path.stat().st_size < 1.1 * original_size

    read_spy = create_autospec(BlockTable.read, side_effect=BlockTable.read)
    monkeypatch.setattr(BlockTable, "read", read_spy)
    probes = centres[700], centres[701], -centres[5]
    assert [gallery.identify(probe).subject for probe in probes] == [None, "701", "new"]
    assert read_spy.call_count == 2


def test_every_removal_erases_template_and_id(model, tmp_path):
    rng, gallery, template_by_name = np.random.default_rng(4), Gallery(tmp_path / "g", model), {}
    for number in range(150):
        name, vector = f"person-{number:04}", rng.normal(size=EMBEDDING_LENGTH)
        gallery.enroll(name, vector, force=True)
        template_by_name[name] = get_template_bytes(model, vector)
    for name in rng.permutation(list(template_by_name))[:100].tolist():
        gallery.remove(name)
        content = gallery.path.read_bytes()
        assert template_by_name.pop(name) not in content
        assert name.encode() not in content
    assert set(gallery.subjects()) == set(template_by_name)


def test_removed_copies_do_not_push_a_duplicate_off_the_shortlist(model, tmp_path):
    centres = np.random.default_rng(5).normal(size=(400, EMBEDDING_LENGTH)).astype(np.float32)
    gallery = Gallery(tmp_path / "g", model)
    gallery.enroll_all({"subject": np.arange(400), "embedding": centres}, force=True)
    for number in range(index.GROUP_COUNT + 2):  # each removal rewrites the block of subject 100
        gallery.identify(centres[100])
        gallery.remove(str(number))
    duplicates = add_noise(centres[100:102], np.random.default_rng(6))
    with pytest.raises(Failure, match="it matches '100'"):
        gallery.enroll("new", duplicates[0])
    results = gallery.enroll_all({"subject": ["x", "y"], "embedding": duplicates})
    assert [result.outcome for result in results] == ["refused", "refused"]
