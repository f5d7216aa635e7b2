import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import multibio

TESTS_DIRECTORY = Path(__file__).parents[1]


class SyntheticPopulation:
    """Generates persons and their noisy captures, which are vectors in the modalities a and b."""

    def __init__(self, directory):
        self.directory = directory
        self.rng = np.random.default_rng(1)

    def draw_person(self):
        """Return a person's mean vector in each modality."""
        return self.rng.normal(size=(2, 8))

    def draw_capture(self, person, inputs="ab"):
        vectors = person + 0.3 * self.rng.normal(size=(2, 8))
        return {name: vectors["ab".index(name)] for name in inputs}

    def write_manifest(self, name, subject_count, samples_per_subject):
        rows = ["subject,a,b"]
        for subject in range(subject_count):
            person = self.draw_person()
            for sample in range(samples_per_subject):
                stem = f"{name}-{subject}-{sample}"
                for modality, vector in self.draw_capture(person).items():
                    np.save(self.directory / f"{stem}{modality}.npy", vector)
                rows.append(f"{name}{subject},{stem}a.npy,{stem}b.npy")
        (self.directory / f"{name}.csv").write_text("\n".join(rows))
        return self.directory / f"{name}.csv"


@pytest.fixture
def population(tmp_path):
    return SyntheticPopulation(tmp_path)


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """The file of a model that fuses both modalities, for an FMR of 1%."""
    directory = tmp_path_factory.mktemp("trained")
    registry = multibio.Registry([TESTS_DIRECTORY / "toys.yaml"], [TESTS_DIRECTORY / "toys.py"])
    manifest = SyntheticPopulation(directory).write_manifest("train", 50, 3)
    path = directory / "both.model"
    multibio.train("dsm-pair", manifest, fmr=0.01, registry=registry).save(path)
    return path


@pytest.fixture
def model(model_path, registry, population):
    population.rng = np.random.default_rng(2)  # seed 1 would repeat the training persons
    return multibio.Model.load(model_path, registry)


@pytest.fixture
def key_file(tmp_path):
    (tmp_path / "gallery.key").write_text("a" * 32)
    return tmp_path / "gallery.key"


@pytest.fixture
def run_sql():
    """Runs a script on a gallery's file, with an optional other file attached as `backup`."""

    def run_script(path, script, backup=":memory:"):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("ATTACH ? AS backup", [str(backup)])
            connection.executescript(script)

    return run_script
