"""Manifests, file-name patterns, protocols, and writing images."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from PIL import ExifTags, Image

from multibio import Failure, InputError, Manifest, build_manifest, read_image, write_image
from multibio.datasets.protocol import split_manifest

VALID_CSV = (
    "subject,split,visible\n010,train,a/1.png\n10,test,a/2.png\nNA,test,\nno,train,a/4.png\n"
)


@pytest.fixture
def read_manifest(tmp_path):
    def read_text(text):
        (tmp_path / "m.csv").write_bytes(text.encode())
        return Manifest.read(tmp_path / "m.csv")

    return read_text


def create_empty_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    "text",
    [
        VALID_CSV,
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace(",", ";"),
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace("/", "\\"),
        VALID_CSV.replace("subject,split", " Subject , SPLIT").replace("train", "Train "),
        "\n" + VALID_CSV.replace("\n", "\n\n") + ",,\n",
        VALID_CSV.replace("\n", ",\n"),
    ],
)
def test_reads_csv_dialects(read_manifest, tmp_path, text):
    manifest = read_manifest(text)
    assert manifest.get_column("subject").tolist() == ["010", "10", "NA", "no"]
    assert manifest.get_column("split").tolist() == ["train", "test", "test", "train"]
    assert manifest.ids.tolist() == ["a/1.png", "a/2.png", "NA", "a/4.png"]
    expected_files = [tmp_path / "a/1.png", tmp_path / "a/2.png", None, tmp_path / "a/4.png"]
    assert manifest.files(["visible"], {}) == {"visible": expected_files}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a table"),
        ("subject,visible\n", "lists no samples"),
        (VALID_CSV.replace("subject", "subjects"), "did you mean 'subjects'"),
        (VALID_CSV.replace("split", "visible"), "two columns are named 'visible'"),
        (VALID_CSV.replace("NA,test", "NA,val"), "4: split is 'val', and must be train or dev"),
        (VALID_CSV.replace("\n10,", "\n\n,"), "4: subject is '', and must not be empty"),
    ],
)
def test_rejects_invalid_manifest_with_cause(read_manifest, text, message):
    with pytest.raises(InputError, match=rf"m\.csv:.*{message}"):
        read_manifest(text)


def test_subject_directories_bind_to_the_only_input(tmp_path):
    create_empty_files(
        tmp_path, "ann/1.png", "ann/day/2.png", "ann/.DS_Store", "ann/Thumbs.db", "bo/1", "x.txt"
    )
    manifest = Manifest.read(tmp_path)
    assert manifest.get_column("subject").tolist() == ["ann", "ann", "bo"]
    assert manifest.files(["thermal"], {})["thermal"][2] == tmp_path / "bo/1"


def test_patterns_join_files_on_shared_fields(tmp_path):
    create_empty_files(
        tmp_path, "rgb/07-1.jpg", "rgb/07-2.jpg", "rgb/8-1.jpg", "ir/x/07/07_1_hot.png"
    )
    patterns = {
        "visible": "rgb/{subject}-{sample}.jpg",
        "thermal": "**/{subject}/{subject}_{sample}_*.png",
    }
    build_manifest(patterns, tmp_path).write(tmp_path / "lists/m.csv")
    assert (tmp_path / "lists/m.csv").read_text().splitlines() == [
        "subject,visible,thermal,sample",
        "07,../rgb/07-1.jpg,../ir/x/07/07_1_hot.png,1",
        "07,../rgb/07-2.jpg,,2",
        "8,../rgb/8-1.jpg,,1",
    ]
    with pytest.raises(InputError, match="have the same subject"):
        build_manifest(patterns | {"visible": "rgb/{subject}-*.jpg"}, tmp_path)
    with pytest.raises(InputError, match="no file matches"):
        build_manifest({"visible": "{subject}.bmp"}, tmp_path)
    with pytest.raises(InputError, match="it exists"):
        build_manifest({"visible": f"{tmp_path}/rgb/{{subject}}-*"}).write(tmp_path / "lists/m.csv")


@pytest.fixture(scope="module")
def role_manifest(tmp_path_factory):
    rows = [
        f"s{subject},{'probe' if sample else 'reference'},g{subject % 2},{subject}-{sample}.png"
        for subject in range(12)
        for sample in range(4)
    ]
    path = tmp_path_factory.mktemp("manifest") / "m.csv"
    path.write_text("\n".join(["subject,role,group,visible", *rows]))
    return Manifest.read(path)


@given(st.integers(0, 1000))
def test_random_splits_are_subject_disjoint_with_trials_within_groups(role_manifest, seed):
    for training, test in split_manifest(role_manifest, repeats=2, seed=seed):
        assert not set(role_manifest.subjects[training.rows]) & set(
            role_manifest.subjects[test.rows]
        )
        pairs = np.concatenate(list(test.pairs))
        assert len(pairs) == 2 * 3 * 9
        assert np.equal(*role_manifest.get_column("group")[pairs.T]).all()
        assert (role_manifest.get_column("role")[pairs] == ["reference", "probe"]).all()


def test_train_per_subject_keeps_references_in_the_test_split(role_manifest):
    ((training, test),) = split_manifest(role_manifest, train_per_subject=2)
    assert np.bincount(role_manifest.subjects[training.rows]).tolist() == [2] * 12
    assert test.pairs.count(role_manifest.subjects).sum() == 2 * 6 * 6


def test_trial_list_selects_test_pairs_and_rejects_invalid_rows(role_manifest, tmp_path):
    path = tmp_path / "trials.csv"
    path.write_text("reference,probe\n0-1.png,0-2.png\n0-1.png,1-0.png\n")
    ((training, test),) = split_manifest(role_manifest, trials=path)
    assert [block.tolist() for block in test.pairs] == [[[1, 2], [1, 4]]]
    assert training.rows.tolist() == list(range(8, 48))
    for trial, message in [("0-1.png,9.png", "'9.png' names no"), ("0-1.png,0-1.png", "itself")]:
        path.write_text(f"reference,probe\n{trial}\n")
        with pytest.raises(InputError, match=rf"trials\.csv:2: .*{message}"):
            split_manifest(role_manifest, trials=path)
    path.write_text("reference,probe,label\n0-1.png,0-2.png,1\n0-1.png,1-0.png,genuine\n")
    with pytest.raises(InputError, match=r"trials\.csv:3: "):
        split_manifest(role_manifest, trials=path)


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [
        ("a.png", "u1", (5, 7, 3)),
        ("é.png", "u2", (5, 7)),
        ("a.tif", "u2", (5, 7)),
        ("a.tif", "f4", (5, 7)),
    ],
)
def test_write_and_read_preserve_bit_depth(tmp_path, name, dtype, shape):
    pixels = np.random.default_rng(0).integers(29500, 30200, shape).astype(dtype)
    for _ in range(2):
        write_image(tmp_path / name, pixels)
    np.testing.assert_array_equal(read_image(tmp_path / name), pixels, strict=True)


def test_foreign_image_is_read_upright_and_never_overwritten(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGBA", (7, 5)).save(tmp_path / "a.png", exif=exif)
    assert read_image(tmp_path / "a.png").shape == (7, 5, 3)
    with pytest.raises(InputError, match="it exists"):
        write_image(tmp_path / "a.png", np.zeros((2, 2), np.uint8))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_rejects_truncated_image(tmp_path, name):
    write_image(tmp_path / name, np.random.default_rng(0).integers(256, size=(64, 64), dtype="u1"))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:1500])
    with pytest.raises(Failure, match=f"unreadable.*{name}"):
        read_image(tmp_path / name)
