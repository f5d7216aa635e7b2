"""The trials that `--require` and the checks at enrolment refuse, with the ready-made models.

    python benchmarks/two_factors.py DATA

DATA is a directory with the manifests of docs/results.md. The subjects with an iris and a finger
are chimeric: each pairs a test subject of IITD with one of FVC.
"""

import argparse
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from data_splits import read_split
from markdown_table import print_row

from multibio import Failure, Gallery, Model, Template

SAMPLES_PER_SUBJECT = 3
MAX_SUBJECT_COUNT = 100
SUBJECT_OFFSETS = {"Genuine": (0, 0), "A stranger's finger": (0, 1), "A stranger's iris": (1, 0)}
"""From the reference's subject to the subjects of the probe's iris and finger."""


def list_subject_samples(data_directory: Path, data_set: str, column: str) -> list[list[Path]]:
    """Return the paths of each test subject's first samples."""
    table = read_split(data_directory, data_set, "test")
    subject_tables = table.partition_by("subject")[:MAX_SUBJECT_COUNT]
    return [
        [data_directory / path for path in rows[column][:SAMPLES_PER_SUBJECT]]
        for rows in subject_tables
    ]


def print_required_inputs(data_directory: Path) -> None:
    model = Model.load("multimodal-deep")
    irises = list_subject_samples(data_directory, "iitd", "iris")
    fingers = list_subject_samples(data_directory, "fvc", "fingerprint")
    subject_count = min(len(irises), len(fingers))

    def extract_template(iris_subject: int, finger_subject: int, sample: int) -> Template:
        iris = irises[iris_subject % subject_count][sample]
        finger = fingers[finger_subject % subject_count][sample]
        return model.template({"iris": iris, "fingerprint": finger})

    print("| Probe | Trials | Accepted | With both required | An input is named as opposing |")
    for title, (iris_offset, finger_offset) in SUBJECT_OFFSETS.items():
        outcomes = []
        for subject in range(subject_count):
            reference = extract_template(subject, subject, 0)
            for sample in range(1, SAMPLES_PER_SUBJECT):
                probe = extract_template(subject + iris_offset, subject + finger_offset, sample)
                decision = model.verify(reference, probe)
                strict_decision = model.verify(reference, probe, require="iris,fingerprint")
                has_opposing_input = bool(decision.evidence["opposing_inputs"])
                outcomes.append([bool(decision), bool(strict_decision), has_opposing_input])
        print_row(title, len(outcomes), *np.sum(outcomes, axis=0))


def can_enroll_second_sample(model: Model, first_template: Template, second_path: Path) -> bool:
    with TemporaryDirectory() as directory:
        gallery = Gallery(Path(directory, "people.gallery"), model)
        gallery.enroll("subject", first_template)
        with suppress(Failure):
            gallery.enroll("subject", second_path)
        return gallery.subjects()["subject"] == 2


def print_enrolment(data_directory: Path, model_name: str, data_set: str, column: str) -> None:
    """Try to add an impostor's sample to each subject's id, and each further sample of its own."""
    model = Model.load(model_name)
    subject_samples = list_subject_samples(data_directory, data_set, column)
    genuine_outcomes = []
    impostor_outcomes = []
    for index, (first_path, *further_paths) in enumerate(subject_samples):
        impostor_path = subject_samples[index - 1][0]
        with suppress(Failure):  # a subject whose first sample fails to enrol is excluded
            template = model.template(first_path)
            impostor_outcomes.append(can_enroll_second_sample(model, template, impostor_path))
            for path in further_paths:
                genuine_outcomes.append(can_enroll_second_sample(model, template, path))
    print_row(
        f"`{model_name}`, {data_set}",
        f"{genuine_outcomes.count(False)} of {len(genuine_outcomes)}",
        f"{sum(impostor_outcomes)} of {len(impostor_outcomes)}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data_directory = parser.parse_args().data.absolute()
    print_required_inputs(data_directory)
    print("| Model and data | Own further samples refused | Strangers' samples enrolled |")
    print_enrolment(data_directory, "face-deep", "lfw", "visible")
    print_enrolment(data_directory, "fingerprint", "fvc", "fingerprint")
    print_enrolment(data_directory, "fingerprint-iso", "fvc-iso", "fingerprint")


if __name__ == "__main__":
    main()
