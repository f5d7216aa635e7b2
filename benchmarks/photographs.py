"""A face model's errors on photographs, beside those of a short OpenCV script.

    python benchmarks/photographs.py DATA [TABLE...] [--model NAME] [--split train]

DATA is a directory with the manifests of docs/results.md. The model decides at its own threshold.
The script's is the cosine that OpenCV documents. `--work` caches altered images and templates.
"""

import argparse
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import polars as pl
from data_splits import read_split
from face_training import list_neighbourhoods
from markdown_table import print_row
from opencv_faces import create_extractor

import multibio
from multibio import Array, Gallery, Template

OPENCV_THRESHOLD = 0.363
GALLERY_SIZE = 1000
MAX_MORPHS_PER_GROUP = 40
SMALL_IMAGE_SIDE = 80
"""It makes LFW's faces about 30 pixels wide."""


class Benchmark:
    """The model and the OpenCV script, on one split of the data sets."""

    def __init__(
        self, data_directory: Path, work_directory: Path, model_name: str, split: str
    ) -> None:
        self.data_directory = data_directory
        self.work_directory = work_directory
        self.model_name = model_name
        self.split = split
        self.model = multibio.Model.load(model_name)
        self.thresholds = {"ours": self.model.facts["threshold"], "opencv": OPENCV_THRESHOLD}
        self.embed_with_opencv = cache(create_extractor())

    def read_rows(self, name: str) -> pl.DataFrame:
        return read_split(self.data_directory, name, self.split).drop("source")

    def score_trials(self, table: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, Any]]:
        """Return each trial's row indices, label and two scores, and the model's metrics."""
        table = table.with_columns(id=pl.int_range(pl.len()).cast(pl.String), split=pl.lit("test"))
        manifest = multibio.Manifest(table, self.data_directory, "photographs")
        result = multibio.evaluate(
            self.model_name, manifest, pretrained=True, cache=self.work_directory
        )
        references, probes = (
            result.scores[side].cast(pl.String).cast(int).to_numpy()
            for side in ("reference", "probe")
        )
        embeddings = np.array(
            [self.embed_with_opencv(self.data_directory / path) for path in table["visible"]]
        )
        subjects = table["subject"].to_numpy()
        trials = {
            "reference": references,
            "probe": probes,
            "genuine": subjects[references] == subjects[probes],
            "ours": result.scores[self.model_name].to_numpy(),
            "opencv": (embeddings @ embeddings.T)[references, probes],
        }
        return pl.DataFrame(trials), result.metrics["systems"][self.model_name]

    def print_accept_rates(self, title: str, trials: pl.DataFrame) -> None:
        cells = []
        for system, threshold in self.thresholds.items():
            accept_count = (trials[system].to_numpy() >= threshold).sum()
            cells.append(f"{accept_count / len(trials):.2%} ({accept_count})")
        print_row(title, f"{len(trials):,}", *cells)

    def write_altered_images(
        self, table: pl.DataFrame, name: str, alter: Callable[[Array], Array]
    ) -> pl.DataFrame:
        paths = [
            str(self.work_directory / f"{name}-{Path(path).stem}.png") for path in table["visible"]
        ]
        for source, target in zip(table["visible"], paths, strict=True):
            cv2.imwrite(target, alter(cv2.imread(str(self.data_directory / source))))
        return table.with_columns(visible=pl.Series(paths))

    def extract_templates(self, paths: Iterable[str]) -> list[Template | None]:
        """A failure to acquire gives None."""

        def extract_template(path: str) -> Template | None:
            try:
                return self.model.template(self.data_directory / path)
            except multibio.Failure:
                return None

        with ThreadPoolExecutor() as pool:
            return list(pool.map(extract_template, paths))


def print_error_rates(benchmark: Benchmark) -> None:
    print("| Data | System | EER | FNMR at FMR 0.1% | At 0.01% | Interval of the EER |")
    for name in ("lfw", "cfp", "orl", "yaleb"):
        trials, metrics = benchmark.score_trials(benchmark.read_rows(name))
        for system in benchmark.thresholds:
            roc = multibio.Roc(trials[system].to_numpy(), trials["genuine"].to_numpy())
            rates = [roc.eer, 1 - roc.gar(1e-3), 1 - roc.gar(1e-4)]
            if system == "ours":
                rates += metrics["eer_interval"]
            print_row(name, system, *(f"{rate:.2%}" for rate in rates))
        benchmark.print_accept_rates(f"{name}, genuine accepted", trials.filter("genuine"))
        benchmark.print_accept_rates(f"{name}, impostors accepted", trials.filter(genuine=False))


def print_demographic_groups(benchmark: Benchmark) -> None:
    print("| Strangers accepted | Trials | Ours | OpenCV |")
    london = multibio.Manifest.read(benchmark.data_directory / "london.csv").table
    london_trials, _ = benchmark.score_trials(london)
    impostors = london_trials.filter(genuine=False)
    references = london[impostors["reference"]]
    probes = london[impostors["probe"]]
    is_same_sex = references["gender"] == probes["gender"]
    is_same_group = is_same_sex & (references["ethnicity"] == probes["ethnicity"])
    benchmark.print_accept_rates("London, same sex and ethnicity", impostors.filter(is_same_group))
    for column in ("split", "gender", "ethnicity"):
        for value in london[column].unique().sort():
            has_value = (references[column] == value) & (probes[column] == value)
            trials = impostors.filter(is_same_group & has_value)
            if len(trials):
                benchmark.print_accept_rates(f"The same, {value}", trials)
    clusters = list_neighbourhoods(benchmark.data_directory, benchmark.split)
    mates = benchmark.read_rows("lfw")[:2].with_columns(group=pl.lit("mates"))
    clusters = pl.concat([clusters, mates], how="diagonal")  # `evaluate` needs a genuine trial
    trials, _ = benchmark.score_trials(clusters)
    impostors = trials.filter(genuine=False)
    benchmark.print_accept_rates("LFW, within clusters of look-alikes", impostors)


def print_low_quality_images(benchmark: Benchmark) -> None:
    print("| Genuine pairs accepted | Trials | Ours | OpenCV |")
    size = (SMALL_IMAGE_SIDE, SMALL_IMAGE_SIDE)
    alterations = {
        "blurred": lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 1.5),
        "small": lambda pixels: cv2.resize(pixels, size, interpolation=cv2.INTER_AREA),
    }
    for name, alter in alterations.items():
        table = benchmark.write_altered_images(benchmark.read_rows("lfw"), name, alter)
        trials, _ = benchmark.score_trials(table)
        benchmark.print_accept_rates(f"Both {name}", trials.filter("genuine"))
        benchmark.print_accept_rates(f"Both {name}, impostors", trials.filter(genuine=False))


def count_duplicate_enrolments(gallery: Gallery, templates: list[Template]) -> int:
    """Count the templates of enrolled subjects that `gallery` accepts under a new id."""
    duplicate_count = 0
    for template in templates:
        with suppress(multibio.Failure):
            gallery.enroll("duplicate", template)
            duplicate_count += gallery.remove("duplicate")
    return duplicate_count


def print_identification(benchmark: Benchmark) -> None:
    """One photograph of each LFW subject is enrolled, with distractors from the other split."""
    rows = benchmark.read_rows("lfw")
    is_first = rows["subject"].is_first_distinct()
    probes = rows.filter(~is_first)
    other_split = "train" if benchmark.split == "test" else "test"
    distractors = read_split(benchmark.data_directory, "lfw-singles", other_split).drop("source")
    enrolled = pl.concat([rows.filter(is_first), distractors])[:GALLERY_SIZE]
    mated = benchmark.extract_templates(probes["visible"])
    non_mated = benchmark.extract_templates(benchmark.read_rows("lfw-singles")["visible"])
    with TemporaryDirectory() as directory:
        gallery = Gallery(Path(directory, "people.gallery"), benchmark.model)
        gallery.enroll_all(
            multibio.Manifest(enrolled, benchmark.data_directory, "enrolled"), force=True
        )
        print(f"| FPIR among {len(gallery.subjects())} | Enrolled, named | Strangers, named |")
        for fpir in (benchmark.model.fmr, 0.01):
            true_positive_count = sum(
                gallery.identify(probe, fpir=fpir).subject == subject
                for probe, subject in zip(mated, probes["subject"], strict=True)
                if probe
            )
            false_positive_count = sum(
                bool(gallery.identify(probe, fpir=fpir)) for probe in non_mated if probe
            )
            print_row(
                f"{fpir:.1%}",
                f"{true_positive_count / len(mated):.1%} of {len(mated)}",
                f"{false_positive_count} of {len(non_mated)}",
            )
        duplicates = [template for template in mated[::2] if template]
        duplicate_count = count_duplicate_enrolments(gallery, duplicates)
        print(f"Enrolled again under a new id: {duplicate_count} of {len(duplicates)}")


def create_morph(first: Array, second: Array) -> Array:
    """Return the mean of two portraits, each warped half way towards the other by optical flow."""
    grid = np.dstack(np.meshgrid(*map(np.arange, first.shape[1::-1]))).astype(np.float32)
    warped_portraits = []
    for source, target in ((first, second), (second, first)):
        greys = [cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) for pixels in (target, source)]
        flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*greys, None)
        warped_portraits.append(cv2.remap(source, grid + flow / 2, None, cv2.INTER_LINEAR))
    return cv2.addWeighted(warped_portraits[0], 0.5, warped_portraits[1], 0.5, 0)


def print_morphs(benchmark: Benchmark) -> None:
    """Neutral portraits of one sex and ethnicity are morphed, and compared with smiling ones."""
    london = benchmark.read_rows("london").sort("subject")
    model = benchmark.model
    matches = []
    for _, group in london.group_by("gender", "ethnicity"):
        neutral = group.filter(expression="neutral")["visible"]
        portraits = [multibio.read_image(benchmark.data_directory / path) for path in neutral]
        probes = benchmark.extract_templates(group.filter(expression="smiling")["visible"])
        for first, second in list(combinations(range(len(portraits)), 2))[:MAX_MORPHS_PER_GROUP]:
            morph = model.template(create_morph(portraits[first], portraits[second]))
            matches.append(all(model.verify(morph, probes[index]) for index in (first, second)))
    print(f"Morphs that match both people: {sum(matches)} of {len(matches)}")


TABLES = {
    "curves": print_error_rates,
    "groups": print_demographic_groups,
    "soft": print_low_quality_images,
    "identify": print_identification,
    "morphs": print_morphs,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    parser.add_argument("--model", default="face-deep")
    parser.add_argument("--split", default="test")
    parser.add_argument("--work", type=Path, default=Path(".bench/photographs"))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(
        arguments.data.absolute(), arguments.work.absolute(), arguments.model, arguments.split
    )
    for table_name in arguments.tables:
        TABLES[table_name](benchmark)


if __name__ == "__main__":
    main()
