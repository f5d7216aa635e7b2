"""Train the ready-made models on the training splits, or evaluate them on the test splits.

    python benchmarks/ready_made.py DATA [MODEL...] [--judge] [--work DIRECTORY]

DATA is a directory with the manifests of docs/results.md. Each threshold holds on the worst of the
training sets, groups or sensors. A model that would store a cohort is refused. `superseded` as a
MODEL sets the thresholds of the earlier face models. `--work` caches degraded copies and templates.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from data_splits import read_split
from face_thresholds import (
    fit_face_thresholds,
    fit_normal_tail,
    replace_face_thresholds,
    score_faces,
)
from face_training import FACE_DATA_SETS, list_faces
from markdown_table import print_row

import multibio
import multibio_ready
from multibio import Manifest, Model
from multibio.decision.policy import Policy
from multibio.io.serialization import decode, encode
from multibio.storage.model_schema import System
from multibio.storage.verification_model import serialize_verification_model

FMR = 0.001
GUARD_TOLERANCE = 1.6
"""It raises the guards' limits, so that they do not withhold samples from other sensors."""


def list_fingerprints(data_directory: Path, work_directory: Path) -> pl.DataFrame:
    """The rows have no `group`: without trials between sensors, there are too few for `FMR`."""
    return read_split(data_directory, "fvc").select("subject", "fingerprint", "dpi", source="group")


def list_minutiae(data_directory: Path, work_directory: Path) -> pl.DataFrame:
    """List the same fingers as images, and as another extractor's records."""
    images = list_fingerprints(data_directory, work_directory).with_columns(group=pl.lit("fvc"))
    records = read_split(data_directory, "fvc-iso").select(
        "subject", "fingerprint", source="iso" + pl.col("group"), group=pl.lit("iso")
    )
    return pl.concat([images, records], how="diagonal").fill_null("")


def list_irises(data_directory: Path, work_directory: Path) -> pl.DataFrame:
    return read_split(data_directory, "iitd").select("subject", "source", "iris", group="source")


def list_multimodal_captures(data_directory: Path, work_directory: Path) -> pl.DataFrame:
    """List each modality alone and, for each face data set, chimeric subjects with all three."""
    faces = list_faces(data_directory, work_directory)
    irises = list_irises(data_directory, work_directory)
    fingers = list_fingerprints(data_directory, work_directory).with_columns(group=pl.lit("fvc"))
    join_keys = {
        "subject_number": pl.col("subject").rank("dense"),
        "sample_number": pl.int_range(pl.len()).over("subject"),
    }
    tables = [faces, fingers, irises]
    for name in FACE_DATA_SETS:
        chimeric_rows = fingers.with_columns(**join_keys).drop("source", "group")
        for table, column in [(faces.filter(source=name), "visible"), (irises, "iris")]:
            numbered_files = table.with_columns(**join_keys).select(*join_keys, column)
            chimeric_rows = chimeric_rows.join(numbered_files, list(join_keys))
        chimeric_rows = chimeric_rows.drop(*join_keys)
        tables.append(chimeric_rows.with_columns(source=pl.lit(""), group=pl.lit(f"all {name}")))
    return pl.concat(tables, how="diagonal").fill_null("")


class ModelData(NamedTuple):
    list_training_rows: Callable[[Path, Path], pl.DataFrame]
    test_data_sets: tuple[str, ...]


MODELS = {
    "face-deep": ModelData(list_faces, FACE_DATA_SETS),
    "fingerprint": ModelData(list_fingerprints, ("fvc",)),
    "fingerprint-iso": ModelData(list_minutiae, ("fvc", "fvc-iso")),
    "iris": ModelData(list_irises, ("iitd",)),
    "multimodal-deep": ModelData(list_multimodal_captures, (*FACE_DATA_SETS, "fvc", "iitd")),
}


def describe_new_threshold(policy: Policy, fmr: float) -> dict[str, Any]:
    """Return the changed keys of `Model.facts`. The FNMR of training was for the old threshold."""
    return {"threshold": policy.full_evidence_thresholds.get_threshold(fmr), "training_fnmr": None}


def adjust_face_model(model: Model, faces: Manifest, work_directory: Path) -> Model:
    """Return `model` with thresholds that hold among look-alikes, and no guard on `visible`.

    Training on degraded copies replaces that guard, which would refuse blurred photographs.
    """
    guards = tuple(guard for guard in model.policy.guards if "visible" not in guard.modalities)
    policy = replace(model.policy, guards=guards)
    thresholds = fit_face_thresholds(score_faces(policy, faces, work_directory))
    policy = replace_face_thresholds(policy, thresholds)
    metadata = model.facts | describe_new_threshold(policy, model.fmr)
    metadata["guards"] = [guard.name for guard in guards]
    return Model(serialize_verification_model(System(policy, metadata)))


def train_model(name: str, data_directory: Path, work_directory: Path) -> None:
    rows = MODELS[name].list_training_rows(data_directory, work_directory)
    model = multibio.train(
        name,
        Manifest(rows, data_directory, name),
        fmr=FMR,
        worst_of="source",
        tolerance=GUARD_TOLERANCE,
        cache=work_directory,
    )
    if any(any(node.cohorts) for node in model.policy.nodes):
        raise ValueError(f"{name}: the model has a cohort, whose templates must not be shipped")
    if "visible" in model.inputs:
        faces = Manifest(list_faces(data_directory, work_directory), data_directory, "faces")
        model = adjust_face_model(model, faces, work_directory)
    (multibio_ready.DIRECTORY / f"{name}.model").write_bytes(model.content)
    print(f"{name}: {model}")


def write_superseded_thresholds(path: Path, policy: Policy) -> None:
    """Copy the thresholds of `policy`, which was loaded from `path`, into that file.

    The file is edited, and not serialized anew, because old galleries and templates refer to its
    node order and to its `extraction` id.
    """
    document = decode(path.read_bytes())
    ((system,),) = document["systems"].values()
    stored_calibrations = system["policy"]["calibrations"]
    for stored, calibration in zip(stored_calibrations, policy.calibrations.values(), strict=True):
        stored["thresholds"] = calibration.thresholds
    system["facts"] |= describe_new_threshold(policy, system["facts"]["fmr"])
    system["facts"]["successor"] = path.stem
    path.write_bytes(encode(document))


def update_superseded_models(data_directory: Path, work_directory: Path) -> None:
    """Their guards handle degraded images, so only the look-alikes set their thresholds."""
    rows = list_faces(data_directory, work_directory)
    rows = rows.filter(pl.col("source").str.contains("london|neighbour"))
    is_minority = pl.col("group").str.contains("london") & ~pl.col("group").str.contains("white")
    rows = rows.with_columns(
        source=pl.when(is_minority).then(pl.lit("london minorities")).otherwise("source")
    )
    faces = Manifest(rows, data_directory, "faces")
    for path in multibio_ready.multibio_superseded_models().values():
        policy = Model.load(path).policy
        trials = score_faces(policy, faces, work_directory)
        thresholds = fit_face_thresholds(trials, fit_normal_tail)
        write_superseded_thresholds(path, replace_face_thresholds(policy, thresholds))
        print(f"{path}: the threshold for a face alone is {thresholds.get_threshold(FMR):.2f}")


def evaluate_model(name: str, data_directory: Path, work_directory: Path) -> None:
    for data_set in MODELS[name].test_data_sets:
        manifest_path = data_directory / f"{data_set}.csv"
        result = multibio.evaluate(name, manifest_path, pretrained=True, cache=work_directory)
        system = result.metrics["systems"][name]
        rates = system["at_fmr"][f"{FMR:g}"]["trained"]
        fmr_low, fmr_high = (100 * bound for bound in rates["fmr_bootstrap"])
        gar_high, gar_low = (100 - 100 * bound for bound in rates["frr_bootstrap"])
        print_row(
            f"`{name}`",
            data_set,
            f"{rates['fmr']:.3%} ({fmr_low:.2f} to {fmr_high:.2f})",
            f"{rates['gar']:.1%} ({gar_low:.1f} to {gar_high:.1f})",
            f"{system['eer']:.2%}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--judge", action="store_true", help="evaluate the models, and train none")
    parser.add_argument("--work", type=Path, default=Path(".bench/ready-made"))
    arguments = parser.parse_args()

    data_directory = arguments.data.absolute()
    work_directory = arguments.work.absolute()
    work_directory.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        if name == "superseded":
            update_superseded_models(data_directory, work_directory)
        elif arguments.judge:
            evaluate_model(name, data_directory, work_directory)
        else:
            train_model(name, data_directory, work_directory)


if __name__ == "__main__":
    main()
