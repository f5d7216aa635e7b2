import os
import sys
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import pytest
from hypothesis import settings

import multibio
from multibio_synthetic.dataset import generate
from speedups import skip_guard_training

TESTS_DIRECTORY = Path(__file__).parent

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

SLOWEST_FILES = [
    # The first fills numba's cache. Meanwhile the other worker runs files that use few kernels.
    "plugins/test_conformance.py",
    "plugins/test_score_fusion.py",
    "core/test_saved_rules.py",
    "core/test_score_files.py",
    "plugins/test_tied_qualities.py",
    "test_real_data.py",
    "test_docs.py",
    "test_tutorial.py",
    "verification/test_familiarity.py",
]


def pytest_collection_modifyitems(items):
    """Run `SLOWEST_FILES` first, so that the workers finish at about the same time."""
    rank_by_path = {TESTS_DIRECTORY / name: rank for rank, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: rank_by_path.get(item.path, len(SLOWEST_FILES)))


@pytest.fixture(scope="session")
def data():
    """The directory of real evaluation data. Tests that use it are skipped if it is not set."""
    if not os.environ.get("MULTIBIO_DATA"):
        pytest.skip("MULTIBIO_DATA is not set")
    return Path(os.environ["MULTIBIO_DATA"])


@pytest.fixture
def registry():
    """The built-in registry with the components of toys.py and the graphs of toys.yaml."""
    return multibio.Registry([TESTS_DIRECTORY / "toys.yaml"], [TESTS_DIRECTORY / "toys.py"])


@pytest.fixture
def toys(registry):
    """The module toys.py, as `registry` loaded it."""
    return sys.modules["multibio_file_toys"]


@pytest.fixture
def write_vector_manifest(tmp_path):
    """Writes a manifest of noisy vectors in two modalities. `edit` may mutate each row first."""

    def write_manifest(subjects=20, samples=4, noise=0.6, edit=None):
        rng = np.random.default_rng(0)
        rows = []
        for subject in range(subjects):
            centres = rng.normal(size=(2, 8))
            for sample in range(samples):
                row = {"subject": f"s{subject}", "split": ["train", "test"][subject % 2]}
                for name, centre in zip("ab", centres, strict=True):
                    row[name] = f"s{subject}_{sample}{name}.npy"
                    np.save(tmp_path / row[name], centre + noise * rng.normal(size=8))
                rows.append(row | {"take": str(sample)})
        if edit:
            for row in rows:
                edit(row)
        pl.DataFrame(rows).write_csv(tmp_path / "vectors.csv")
        return tmp_path / "vectors.csv"

    return write_manifest


@pytest.fixture(scope="session")
def synthetic_manifest(tmp_path_factory):
    """A small manifest of synthetic visible and thermal faces."""
    return generate(tmp_path_factory.mktemp("synthetic"), subjects=15, samples=4)


@pytest.fixture
def create_texture():
    """Creates a smooth random image with values from 0 to 1."""

    def create_image(seed=0, shape=(128, 96), blur=1.5):
        noise = np.random.default_rng(seed).random(shape, np.float32)
        blurred = cv2.GaussianBlur(noise, (0, 0), blur)
        return (blurred - blurred.min()) / np.ptp(blurred)

    return create_image


@pytest.fixture(scope="module", autouse=True)
def skip_artefact_regressions(request):
    """They take most of the time of training on images, so only the marked modules fit them."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("artefact_regressions"):
            patch.setattr("multibio_guards.familiarity.fit_artefact_regressions", lambda _: {})
        yield


@pytest.fixture
def without_guards():
    """Skips the training of guards, which is slow, in tests that do not depend on them."""
    with skip_guard_training():
        yield
