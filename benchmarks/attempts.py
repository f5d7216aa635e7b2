"""Errors and costs of attempts of several samples, at the thresholds of trained models.

    python benchmarks/attempts.py DATA [PART...] [--work DIRECTORY]

DATA is a directory with the manifests of docs/results.md. Models are trained on the training
splits, and decide the test splits with their guards. `hands` needs examples/veins installed.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import polars as pl
from data_splits import read_split
from markdown_table import print_header, print_row

import multibio
from multibio import Manifest, Model, Registry

ROW_NUMBER = pl.int_range(pl.len()).over("subject")
MAX_PROBES_PER_SUBJECT = 6
FRAME_COUNTS = (1, 3, 10, 100)
ATTEMPTS_PER_SUBJECT = 4
REFERENCES_PER_SUBJECT = 8
CLIP_SHAPE = (720, 1280)
CLIP_FRAME_COUNT = 90


class Bench:
    def __init__(self, data_directory: Path, work_directory: Path) -> None:
        self.data_directory = data_directory
        self.work_directory = work_directory
        self.registry = Registry([Path(__file__).with_suffix(".yaml")])

    def train(self, graph: str, name: str, rows: pl.DataFrame, fmr: float) -> str:
        """Return the model's file. One from an earlier run is reused."""
        path = self.work_directory / f"{graph}-{name}.model"
        if not path.exists():
            manifest = Manifest(rows, self.data_directory, name)
            multibio.train(graph, manifest, fmr=fmr, save=path, **self._get_options())
        return str(path)

    def measure_rates(self, model: str, rows: pl.DataFrame, *fmrs: float) -> list[dict[str, Any]]:
        """Return the error rates at the model's threshold for each of `fmrs`, and its EER."""
        manifest = Manifest(rows.with_columns(split=pl.lit("test")), self.data_directory, "test")
        result = multibio.evaluate(
            model, manifest, pretrained=True, fmrs=fmrs, cost=False, **self._get_options()
        )
        system = result.metrics["systems"][model]
        return [system["at_fmr"][f"{fmr:g}"]["trained"] | {"eer": system["eer"]} for fmr in fmrs]

    def read(self, name: str, split: str) -> pl.DataFrame:
        return read_split(self.data_directory, name, split).drop("source")

    def _get_options(self) -> dict[str, Any]:
        return {"registry": self.registry, "cache": self.work_directory / "cache"}


def format_rate(rates: dict[str, Any], name: str, digits: int = 2) -> str:
    """`name` is "fmr" or "frr"."""
    low, high = rates[f"{name}_bootstrap"]
    return f"{rates[name]:.{digits}%} ({100 * low:.{digits}f} to {100 * high:.{digits}f})"


def compare_three_probes(bench: Bench) -> None:
    """Each subject's last samples are probes, alone and then in attempts of three."""
    print_header("Data", "Graph", "FMR", "FRR, one probe", "FRR, three", "FAR, one", "FAR, three")
    for graph, name, fmr in [
        ("fingerprint", "fvc", 0.01),
        ("face", "orl", 0.001),
        ("thermal", "puj", 0.01),
    ]:
        model = bench.train(graph, name, bench.read(name, "train"), fmr)
        row_count = pl.len().over("subject")
        probe_count = pl.min_horizontal((row_count - 1) // 3 * 3, MAX_PROBES_PER_SUBJECT)
        rank_from_end = row_count - 1 - ROW_NUMBER
        is_probe = rank_from_end < probe_count
        rows = bench.read(name, "test").with_columns(
            role=pl.when(is_probe).then(pl.lit("probe")).otherwise(pl.lit("reference")),
            attempt=pl.when(is_probe).then(rank_from_end // 3).cast(pl.String).fill_null(""),
        )
        (one,) = bench.measure_rates(model, rows.drop("attempt"), fmr)
        (three,) = bench.measure_rates(model, rows, fmr)
        frrs = (format_rate(rates, "frr", 1) for rates in (one, three))
        print_row(name, graph, f"{fmr:.1%}", *frrs, f"{one['far']:.3%}", f"{three['far']:.3%}")


def count_impostor_accepts(bench: Bench) -> None:
    """Frames are drawn from a Yale B subject's 56 other lightings, with repeats above that."""
    print_header("Graph", "Frames", "FMR at 1%", "FMR at 0.1%", "FRR at 0.1%")
    rows = bench.read("yaleb", "test").sort("subject", "light_angle")
    references = rows.filter(ROW_NUMBER < REFERENCES_PER_SUBJECT)
    references = references.with_columns(role=pl.lit("reference"), attempt=pl.lit(""))
    pools = rows.filter(ROW_NUMBER >= REFERENCES_PER_SUBJECT).partition_by("subject")
    models = {"face": bench.train("face", "yaleb", bench.read("yaleb", "train"), 0.001)}
    for graph, model in (models | {"face-deep": "face-deep"}).items():
        for frame_count in FRAME_COUNTS:
            attempts = [
                pool.sample(
                    frame_count, with_replacement=frame_count > len(pool), seed=seed
                ).with_columns(role=pl.lit("probe"), attempt=pl.lit(str(seed)))
                for pool in pools
                for seed in range(ATTEMPTS_PER_SUBJECT)
            ]
            loose, strict = bench.measure_rates(
                model, pl.concat([references, *attempts]), 0.01, 0.001
            )
            fars = (format_rate(rates, "fmr", 3) for rates in (loose, strict))
            print_row(graph, frame_count, *fars, f"{strict['frr']:.1%}")


def compare_hand_orders(bench: Bench) -> None:
    """One model for either hand gets both, with their positions and then shuffled without."""
    print_header("Hands", "EER", "FRR at 0.01%", "FAR")

    def list_hands(split: str) -> pl.DataFrame:
        rows = bench.read("veins", split).with_columns(attempt=ROW_NUMBER.cast(pl.String))
        keys = ["subject", "split", "attempt"]
        return rows.unpivot(index=keys, variable_name="position", value_name="hand")

    model = bench.train("veins", "veins", list_hands("train"), 0.0001)
    rows = list_hands("test")
    for label, variant in {
        "The left alone": rows.filter(position="left"),
        "Both, with positions": rows,
        "Both, in random order": rows.drop("position").sample(fraction=1, shuffle=True, seed=0),
    }.items():
        (rates,) = bench.measure_rates(model, variant, 0.0001)
        print_row(label, f"{rates['eer']:.2%}", format_rate(rates, "frr"), f"{rates['far']:.4%}")


def measure_clip_cost(bench: Bench) -> None:
    """The clip is synthetic: one LFW photograph, enlarged and moving."""
    photograph = cv2.imread(str(bench.data_directory / "lfw/000-1.jpg"))
    clip_path = bench.work_directory / "clip.mp4"
    frame_path = bench.work_directory / "frame.jpg"
    writer = cv2.VideoWriter(clip_path, cv2.VideoWriter.fourcc(*"mp4v"), 30, CLIP_SHAPE[::-1])
    for index in range(CLIP_FRAME_COUNT):
        matrix = np.array([[2.8, 0, 250 + index], [0, 2.8, 0]])
        frame = cv2.warpAffine(
            photograph, matrix, CLIP_SHAPE[::-1], borderMode=cv2.BORDER_REPLICATE
        )
        writer.write(frame)
    writer.release()
    cv2.imwrite(frame_path, frame)
    model = Model.load("face-deep", workers=1)
    reference = model.template(bench.data_directory / "lfw/000-0.jpg")

    def decode_clip() -> None:
        capture = cv2.VideoCapture(clip_path)
        while capture.grab():
            pass

    photograph_ms = measure_cpu_ms(lambda: model.verify(reference, frame_path))
    clip_ms = measure_cpu_ms(lambda: model.verify(reference, clip_path))
    decoding_ms = measure_cpu_ms(decode_clip)
    print_header("A photograph", "The clip", "Decoding it", "The rest, in photographs", "Decision")
    times = (f"{value:.0f} ms" for value in (photograph_ms, clip_ms, decoding_ms))
    ratio = (clip_ms - decoding_ms) / photograph_ms
    print_row(*times, f"{ratio:.1f}", model.verify(reference, clip_path).decision)


def measure_cpu_ms(function: Callable[[], object]) -> float:
    times = []
    for _ in range(4):
        start = time.process_time()
        function()
        times.append(1000 * (time.process_time() - start))
    return min(times)


def compare_cascade(bench: Bench) -> None:
    """Chimeric people have an LFW face and an FVC finger. Each finger serves several people.

    The people of one `group` have different fingers, and only they are compared.
    """

    def list_people(split: str) -> pl.DataFrame:
        fingers = bench.read("fvc", split).with_columns(
            finger=pl.col("subject").rank("dense") - 1, sample=ROW_NUMBER
        )
        finger_count = fingers["finger"].max() + 1
        person = pl.col("subject").rank("dense") - 1
        faces = bench.read("lfw", split).with_columns(
            finger=person % finger_count,
            sample=(ROW_NUMBER + 3 * (person // finger_count)) % 8,
            group=(person // finger_count).cast(pl.String),
        )
        fingers = fingers.select("finger", "sample", "fingerprint")
        people = faces.cast({"sample": int}).join(
            fingers, ["finger", "sample"], maintain_order="left"
        )
        return people.drop("finger", "sample")

    fmr = 0.001
    rows = list_people("test")
    print_header("Graph", "FRR", "FMR", "Genuine users asked for the finger")
    for graph in ("face-and-finger", "face-then-finger"):
        path = bench.train(graph, "chimeric", list_people("train"), fmr)
        (rates,) = bench.measure_rates(path, rows, fmr)
        asked = "100%"
        if graph == "face-then-finger":
            role = pl.when(ROW_NUMBER == 0).then(pl.lit("reference")).otherwise(pl.lit("probe"))
            first_step = rows.with_columns(role=role).with_columns(
                fingerprint=pl.when(pl.col("role") == "reference").then("fingerprint").fill_null("")
            )
            (first_rates,) = bench.measure_rates(path, first_step, fmr)
            asked = f"{first_rates['no_decision']['genuine']:.1%}"
        print_row(graph, format_rate(rates, "frr"), format_rate(rates, "fmr", 3), asked)


PARTS = {
    "three": compare_three_probes,
    "frames": count_impostor_accepts,
    "hands": compare_hand_orders,
    "clip": measure_clip_cost,
    "cascade": compare_cascade,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--work", type=Path, help="keeps models and templates between runs")
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        bench = Bench(arguments.data, arguments.work or Path(temporary_directory))
        bench.work_directory.mkdir(exist_ok=True)
        for part in arguments.parts:
            PARTS[part](bench)
            print()


if __name__ == "__main__":
    main()
