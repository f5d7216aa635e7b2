"""Manifests with duplicate samples, missing columns or unusual text."""

import numpy as np
import polars as pl
import pytest
from PIL import Image

import multibio
from multibio import InputError, Manifest
from multibio_cli.main import run


def test_detects_duplicates_across_image_formats(tmp_path, create_texture):
    rows = []
    for index in range(24):
        image = Image.fromarray((255 * create_texture(index)).astype(np.uint8))
        image.save(tmp_path / f"{index}.pgm")
        uint16_image = Image.fromarray(257 * np.asarray(image).astype(np.uint16))
        variants = (image, image.convert("RGB"), uint16_image)
        variants[index % 3].save(tmp_path / f"{index}.png")
        for split, suffix in {"test": "pgm", "train": "png"}.items():
            rows.append((f"{split}{index // 3}", split, str(tmp_path / f"{index}.{suffix}")))
    manifest = pl.DataFrame(rows, ["subject", "split", "visible"], orient="row")
    with pytest.raises(InputError, match="24 training samples have the same visible image"):
        multibio.evaluate("lbp", manifest)


@pytest.mark.parametrize(
    ("get_file_name", "cause"),
    [(lambda _: "s0_0a.npy", "only 1 different file"), ("{subject}_0a.npy".format_map, "copies")],
)
def test_rejects_rows_that_repeat_a_file(write_vector_manifest, registry, get_file_name, cause):
    path = write_vector_manifest(edit=lambda row: row.update(a=get_file_name(row)))
    with pytest.raises(InputError, match=cause):
        multibio.train("point", path, registry=registry)


def test_training_drops_an_optional_input_without_a_column(
    write_vector_manifest, registry, tmp_path
):
    path = write_vector_manifest(edit=lambda row: row.pop("b"))
    model = multibio.train("dsm-pair", path, registry=registry)
    assert model.inputs == ["a"]
    assert "no column for b" in str(model)
    assert model.verify(tmp_path / "s1_0a.npy", tmp_path / "s3_0a.npy").decision == "reject"
    with pytest.raises(InputError, match="no column for the input 'b'"):
        multibio.train("dsm-pair", path, registry=registry, require="b")


def test_summary_begins_with_a_warning_when_most_genuine_trials_are_rejected(
    write_vector_manifest, registry
):
    assert str(
        multibio.train("point", write_vector_manifest(noise=9), registry=registry)
    ).startswith("WARNING")
    assert "WARNING" not in str(
        multibio.train("point", write_vector_manifest(noise=0.2), registry=registry)
    )


def test_numeric_column_with_a_missing_value_is_metadata():
    table = {"subject": ["a", "b", "c"], "print": ["a.png"] * 3, "dpi": ["500", "n/a", "569"]}
    assert Manifest.read(table).captures(["print"])[2].meta == {"dpi": "569"}


@pytest.mark.parametrize("options", [[], ["--column", "x"], ["--json"]])
def test_escapes_control_characters_in_column_names(tmp_path, capsys, options):
    rows = (f"{row % 2},{row % 2 + row / 50},{row % 2 + row % 7}" for row in range(60))
    (tmp_path / "s.csv").write_text("\n".join(["genuine,\x1b[2Jface,iris", *rows]))
    with pytest.raises(SystemExit):
        run(["metrics", str(tmp_path / "s.csv"), *options])
    output = "".join(capsys.readouterr())
    assert "\x1b" not in output
    assert "[2J" in output


def test_normalizes_unicode_in_subject_names():
    assert Manifest.read({"subject": ["Jos\u00e9", "Jose\u0301"]}).subjects.tolist() == [0, 0]
