"""Data in memory gives what the same data in files gives."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import multibio
from multibio import Gallery, InputError, Sample, ScoreFusion, Template, evaluate, fuse, train
from multibio.datasets.captures import Capture, FileBytes

GENUINE = np.arange(1500) < 100
SCORES = np.random.default_rng(0).normal(size=(1500, 2)) + 3 * GENUINE[:, None]
COLUMNS = {"face": SCORES[:, 0], "iris": SCORES[:, 1], "genuine": GENUINE}


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pd.DataFrame, dict])
def test_score_frame_equals_score_file(tmp_path, frame_type):
    file = tmp_path / "scores.csv"
    pl.DataFrame(COLUMNS).write_csv(file)
    assert fuse(frame_type(COLUMNS), "sum").scores.equals(fuse(file, "sum").scores)
    assert (
        multibio.measure(frame_type(COLUMNS)).metrics["systems"]
        == multibio.measure(file).metrics["systems"]
    )


def test_accepts_score_arrays(tmp_path):
    expected = fuse(COLUMNS, "sum", save=tmp_path / "m").scores
    assert fuse(SCORES, "sum", labels=GENUINE).scores.equals(expected)
    split = fuse(
        SCORES[::2], "sum", labels=GENUINE[::2], train=SCORES[1::2], train_labels=GENUINE[1::2]
    )
    assert split.metrics["protocol"]["training"]["trials"] == 750
    applied = multibio.apply_fusion(tmp_path / "m", np.array([[4, 4], [np.nan, -1]]))
    assert applied.scores["sum_decision"].to_list() == ["accept", "reject"]
    with pytest.raises(InputError, match="one length"):
        fuse(SCORES, labels=GENUINE[1:])
    with pytest.raises(InputError, match="a column for each of face, iris"):
        multibio.apply_fusion(tmp_path / "m", SCORES[:, 0])


def test_accepts_every_form_of_embedding_matrix(write_vector_manifest, tmp_path):
    path = write_vector_manifest()
    expected = evaluate("embedding", path, columns={"embedding": "a"}).scores["embedding"]
    table = pl.read_csv(path)
    matrix = np.array([np.load(tmp_path / name) for name in table["a"]])
    subject_table = table.select("subject", "split")
    subject_table.write_csv(tmp_path / "people.csv")
    np.save(tmp_path / "all.npy", matrix)
    np.savez(
        tmp_path / "all.npz",
        embedding=matrix,
        **{column.name: column.to_numpy().astype(str) for column in subject_table},
    )
    subject_table.with_columns(embedding=pl.Series(matrix.tolist())).write_parquet(
        tmp_path / "all.parquet"
    )
    for manifest, binding in [
        (pd.DataFrame({**subject_table.to_dict(as_series=False), "embedding": list(matrix)}), None),
        (subject_table.with_columns(embedding=matrix), None),
        ({**subject_table.to_dict(), "embedding": matrix}, None),
        (subject_table, matrix),
        (tmp_path / "people.csv", str(tmp_path / "all.npy")),
        (tmp_path / "people.csv", tmp_path / "all.npz"),
        (tmp_path / "all.npz", None),
        (tmp_path / "all.parquet", None),
    ]:
        columns = None if binding is None else {"embedding": binding}
        assert evaluate("embedding", manifest, columns=columns).scores["embedding"].equals(expected)
    with pytest.raises(InputError, match=r"80 rows, and the matrix of 'embedding' 79"):
        evaluate("embedding", subject_table, columns={"embedding": matrix[1:]})


def test_detects_copies_and_missing_cells_in_memory(write_vector_manifest, tmp_path):
    table = pl.read_csv(write_vector_manifest())
    cells = [np.load(tmp_path / name) for name in table["a"]]
    cells[0] = cells[4].copy()
    cells[5] = None
    manifest = pd.DataFrame(
        {
            "subject": table["subject"].to_list(),
            "split": table["split"].to_list(),
            "embedding": cells,
        }
    )
    metrics = evaluate("embedding", manifest).metrics
    assert any("embedding[0] and embedding[4]" in note for note in metrics["notes"])
    assert [failure["reason"] for failure in metrics["systems"]["embedding"]["failures"]] == [
        "missing"
    ]


@pytest.fixture(scope="module")
def face_model(synthetic_manifest):
    return train("lbp", synthetic_manifest, fmr=0.1)


@pytest.fixture
def image_paths(synthetic_manifest):
    return [synthetic_manifest.parent / f"visible/synthetic-03-{take}.png" for take in (1, 3)]


def test_every_capture_type_gives_same_decision(face_model, image_paths):
    reference, probe = image_paths
    expected = face_model.verify(reference, probe)
    image = Image.open(probe)
    forms = [np.asarray(image), np.asarray(image.convert("RGBA")), image, image.convert("RGBA")]
    for form in [*forms, probe.read_bytes(), io.BytesIO(probe.read_bytes()), str(probe)]:
        assert face_model.verify(reference, form) == expected
    with pytest.raises(InputError, match="the probe's visible: not an image"):
        face_model.verify(reference, b"junk")


def test_template_replaces_its_capture(face_model, image_paths, synthetic_manifest, tmp_path):
    expected = face_model.verify(*image_paths)
    reference, probe = (
        Template.from_bytes(bytes(face_model.template(path))) for path in image_paths
    )
    assert (
        face_model.verify(reference, probe)
        == face_model.verify(reference, image_paths[1])
        == expected
    )
    gallery = Gallery(tmp_path / "g", face_model)
    gallery.enroll("ann", reference)
    assert gallery.enroll("ann", image_paths[0]).outcome == "already enrolled"
    assert gallery.verify("ann", probe).score == expected.score
    with pytest.raises(InputError, match="not a whole multibio template"):
        Template.from_bytes(bytes(reference)[:-1])
    with pytest.raises(InputError, match="a template of another model"):
        train("gabor", synthetic_manifest, fmr=0.1).verify(reference, probe)
    with pytest.raises(multibio.Failure, match="blank"):
        face_model.template(np.zeros((64, 64), np.uint8))


def test_metadata_applies_by_side_input_and_reader(face_model, image_paths):
    meta = {"DPI": 500, "probe.dpi": 1000, "probe.visible.Pose": "left"}
    reference, probe = (
        face_model.create_capture(image_paths[0], side, meta).read("visible", {})
        for side in ("reference", "probe")
    )
    assert (reference.meta["dpi"], probe.meta["dpi"], probe.meta["pose"]) == ("500", "1000", "left")
    assert "pose" not in reference.meta
    with pytest.raises(InputError, match="'prob' is no side and no input; did you mean 'probe'"):
        face_model.verify(*image_paths, {"prob.dpi": 500})

    def read_wave(path):
        return Sample(np.frombuffer(path.read_bytes(), np.uint8), meta={"rate": 8000, "gain": 1})

    capture = Capture({"voice": FileBytes(b"\1\2", "a.wav")}, meta={"gain": "2", "rate": ""})
    sample = capture.read("voice", {".wav": read_wave})
    assert (sample.data.tolist(), sample.meta) == ([1, 2], {"rate": "8000", "gain": "2"})


def test_result_representations_escape_text(face_model, image_paths):
    result = multibio.measure({"<b>": SCORES[:, 0]}, labels=GENUINE)
    assert repr(result).startswith("<Evaluation on scores: <b> EER")
    for page in (result._repr_html_(), result.report()):
        assert "&lt;b&gt;" in page
        assert "<b>" not in page
    decision = face_model.verify(*image_paths)
    assert len(repr(decision)) < 50
    assert "<table>" in decision._repr_html_()
    assert repr(face_model) == "<Model lbp of visible, at FMR 10%>"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fuse(5), "`scores` must be text, a path, a polars or pandas frame"),
        (lambda: fuse(COLUMNS, 5), "`rules` must be text or a list"),
        (lambda: fuse(COLUMNS, fmrs=0.01), r"`fmrs` must be a list \(each a number\) or None"),
        (lambda: evaluate("lbp", None), "`manifest` must be"),
        (lambda: train("lbp", "a.csv", fmr="0.01"), "`fmr` must be a number or None; it is str"),
        (lambda: multibio.Model.load(3), "`path` must be text or a path"),
        (lambda: Gallery("g", "model"), "`model` must be a multibio.Model"),
        (lambda: multibio.Registry("a.yaml"), "`files` must be a list"),
    ],
)
def test_wrong_argument_type_lists_accepted_types(call, message):
    with pytest.raises(InputError, match=message):
        call()


@parametrize_with_checks([ScoreFusion("logistic")])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_estimator_matches_fuse_and_meets_fmr():
    word_labels = np.where(GENUINE, "genuine", "impostor")
    fusion = ScoreFusion("plr", fmr=0.01).fit(SCORES, word_labels)
    new_scores = np.random.default_rng(1).normal(size=(5000, 2))
    labels = np.arange(5000) < 50
    expected = fuse(new_scores, "plr", labels=labels, train=SCORES, train_labels=GENUINE).scores[
        "plr"
    ]
    np.testing.assert_allclose(fusion.log_likelihood_ratio(new_scores), expected)
    assert 0 < np.mean(fusion.predict(new_scores) == "genuine") <= 0.01
    assert fusion.predict([[4, np.nan], [np.nan, np.nan]]).tolist() == ["genuine", "impostor"]
    assert cross_val_score(ScoreFusion(), SCORES, GENUINE, scoring="roc_auc", cv=2).min() > 0.99
