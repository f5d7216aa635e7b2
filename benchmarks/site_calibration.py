"""Calibrate models on half of the subjects of a site that they were not trained on.

    python benchmarks/site_calibration.py DATA [SCENARIO...] [--split train] [--work DIRECTORY]

DATA is a directory with the manifests of docs/results.md. Each half of the site's subjects
calibrates once, and the other half measures. `--split train` uses training subjects alone, to
choose settings on the face scenarios. `--work` caches the models and their templates.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl
from data_splits import read_split, split_rows
from markdown_table import print_header, print_row

import multibio
from multibio import Manifest, Model

YALE_PROBE_STEP = 3
"""Every third probe of Yale B is used, to save time."""
SENSOR_COLUMN = "group"


class Scenario(NamedTuple):
    model_name: str
    """A graph or, without `training_rows`, a ready-made model."""
    training_rows: pl.DataFrame | None
    site_rows: pl.DataFrame
    other_rows: pl.DataFrame
    fmr: float = 0.001


def read_faces(data_directory: Path, name: str, split: str) -> pl.DataFrame:
    rows = read_split(data_directory, name, split)
    if name != "yaleb":
        return rows
    is_selected = pl.int_range(pl.len()).over("subject") % YALE_PROBE_STEP == 0
    return rows.filter(is_selected | (pl.col("role") == "reference"))


def create_face_scenario(training: str, site: str, data_directory: Path, split: str) -> Scenario:
    read = partial(read_faces, data_directory)
    training_rows, site_rows = read(training, "train"), read(site, split)
    if split == "test":
        return Scenario("face", training_rows, site_rows, read(training, "test"))
    training_rows, other_rows = split_rows(training_rows, cross_validate=True)[0]
    return Scenario("face", training_rows, site_rows, other_rows, fmr=0.01)


def create_sensor_scenario(sensor: str, data_directory: Path, split: str) -> Scenario:
    """A sensor has ten fingers, so the site has those of both splits."""
    train, test = (read_split(data_directory, "fvc", name) for name in ("train", "test"))
    is_site = pl.col(SENSOR_COLUMN) == sensor
    site_rows = pl.concat([train, test]).filter(is_site)
    return Scenario("fingerprint", train.filter(~is_site), site_rows, test.filter(~is_site), 0.01)


def create_ready_made_scenario(data_directory: Path, split: str) -> Scenario:
    read = partial(read_faces, data_directory, split=split)
    return Scenario("face-deep", None, read("orl"), read("london"))


SCENARIOS: dict[str, Callable[[Path, str], Scenario]] = {
    "orl-to-yaleb": partial(create_face_scenario, "orl", "yaleb"),
    "yaleb-to-orl": partial(create_face_scenario, "yaleb", "orl"),
    **{
        f"fvc-{sensor}": partial(create_sensor_scenario, sensor)
        for sensor in ("2002_db1", "2002_db2", "2004_db1", "2004_db2")
    },
    "face-deep-orl": create_ready_made_scenario,
}


def measure_errors(model: Model, manifest: Manifest, cache: Path) -> dict[str, float]:
    """Return the FAR and the FRR of the model's decisions. No decision counts as a rejection."""
    model.save(cache / "measured.model")
    result = multibio.evaluate(
        str(cache / "measured.model"), manifest, pretrained=True, fmrs=[model.fmr], cache=cache
    )
    (system,) = result.metrics["systems"].values()
    return system["at_fmr"][f"{model.fmr:g}"]["trained"]


def format_change(before: dict, after: dict, rate: str, digits: int) -> str:
    low, high = (100 * bound for bound in after[f"{rate}_bootstrap"])
    return (
        f"{before[rate]:.{digits}%} → {after[rate]:.{digits}%} "
        f"({low:.{digits}f} to {high:.{digits}f})"
    )


def run_scenario(name: str, data_directory: Path, split: str, cache: Path) -> None:
    scenario = SCENARIOS[name](data_directory, split)

    def create_manifest(rows: pl.DataFrame, split: str) -> Manifest:
        return Manifest(rows.with_columns(split=pl.lit(split)), data_directory, name)

    model_path = cache / f"{name}-{split}.model"
    if scenario.training_rows is not None and not model_path.exists():
        manifest = create_manifest(scenario.training_rows, "train")
        multibio.train(scenario.model_name, manifest, fmr=scenario.fmr, save=model_path)
    model = Model.load(scenario.model_name if scenario.training_rows is None else model_path)
    other = create_manifest(scenario.other_rows, "test")
    other_before = measure_errors(model, other, cache)
    subject_half = pl.col("subject").rank("dense") % 2
    for half in (0, 1):
        calibration_rows = scenario.site_rows.filter(subject_half == half)
        site = create_manifest(scenario.site_rows.filter(subject_half != half), "test")
        calibrated = multibio.calibrate(
            model, create_manifest(calibration_rows, "train"), cache=cache
        )
        before, after = (measure_errors(item, site, cache) for item in (model, calibrated))
        print_row(
            name,
            calibration_rows["subject"].n_unique(),
            f"{100 * model.fmr:g}%",
            format_change(before, after, "fmr", 2),
            format_change(before, after, "frr", 1),
            format_change(other_before, measure_errors(calibrated, other, cache), "frr", 1),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--split", choices=["train", "test"], default="test")
    parser.add_argument("--work", type=Path, default=Path(".bench/site-calibration"))
    arguments = parser.parse_args()

    arguments.work.mkdir(parents=True, exist_ok=True)
    print_header("Scenario", "Subjects", "Stated FMR", "Site FAR", "Site FRR", "FRR on other data")
    for name in arguments.scenarios:
        run_scenario(name, arguments.data.absolute(), arguments.split, arguments.work.absolute())


if __name__ == "__main__":
    main()
