"""Extraction time per image, and comparison time per pair."""

from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from multibio import Array, Matcher, Registry, Sample, Templates, read_image
from multibio_fingerprint.record_matcher import RecordMatcher
from multibio_gabor.matcher import LogPolarGabor
from multibio_iris.matcher import IrisCode
from multibio_iris.sheet import RubberSheet
from multibio_lbp.matchers import Lbp

from .inputs import (
    PEER_SCRIPT_DIRECTORY,
    find_data,
    find_peer_program,
    list_all_pairs,
    list_paths,
    require_weights,
)
from .jobs import Sides, register_job
from .sides import Call, Script, create_map_call

TEMPLATE_COUNT = 200
IRIS_IMAGE_COUNT = 30
PHOTOGRAPH_COUNT = 90
GABOR_WORD_COUNT = 32 * 24
GABOR_SHIFT_COUNT = 21
IRIS_WORD_COUNT = 256


def generate_textures() -> list[Array]:
    noise = np.random.default_rng(0).integers(256, size=(TEMPLATE_COUNT, 128, 96), dtype=np.uint8)
    return [cv2.blur(image, (3, 3)) for image in noise]


def generate_bit_words(*shape: int) -> Array:
    return np.random.default_rng(shape).integers(2**64, size=shape, dtype=np.uint64)


def extract_template(matcher: Matcher, image: Array) -> Array:
    return matcher.project(matcher.extract(Sample(image)))


def extract_texture_templates(matcher: Matcher) -> Array:
    return np.array([extract_template(matcher, image) for image in generate_textures()])


def create_comparison_call(matcher: Matcher, templates: Templates, pairs: Array) -> Call:
    return Call(partial(matcher.compare_pairs, templates, templates, pairs), len(pairs))


@register_job("lbp-extract", "LBP extraction, 128x96", peer="OpenCV LBPH", target=3)
def prepare_lbp_extraction() -> Sides:
    images = generate_textures()
    lbph = cv2.face.LBPHFaceRecognizer.create(radius=2, neighbors=8, grid_x=7, grid_y=7)
    return (
        create_map_call(partial(extract_template, Lbp(weights="equal")), images),
        Call(partial(lbph.train, images, np.arange(len(images))), len(images)),
    )


@register_job("lbp-compare", "χ² comparison, 2,891 bins", peer="cv2.compareHist", target=7)
def prepare_lbp_comparison() -> Sides:
    matcher = Lbp(weights="equal")
    templates = extract_texture_templates(matcher)
    pairs = list_all_pairs(TEMPLATE_COUNT)
    histograms = templates.astype(np.float32)
    references = [histograms[index] for index in pairs[:, 0]]
    probes = [histograms[index] for index in pairs[:, 1]]
    methods = [cv2.HISTCMP_CHISQR_ALT] * len(pairs)
    return (
        create_comparison_call(matcher, templates, pairs),
        create_map_call(cv2.compareHist, references, probes, methods),
    )


@register_job("gabor-extract", "Gabor extraction, 128x96")
def prepare_gabor_extraction() -> Sides:
    return (create_map_call(partial(extract_template, LogPolarGabor(keep=1)), generate_textures()),)


@register_job("gabor-compare", "Gabor comparison, 49,152 bits, 21 shifts", peer="faiss", target=2)
def prepare_gabor_comparison() -> Sides:
    """faiss counts as many bits for each shift, with no masks and no patches."""
    import faiss

    faiss.omp_set_num_threads(1)
    index = faiss.IndexBinaryFlat(64 * GABOR_WORD_COUNT)
    index.add(generate_bit_words(TEMPLATE_COUNT, GABOR_WORD_COUNT).view(np.uint8))
    shifted_codes = generate_bit_words(TEMPLATE_COUNT * GABOR_SHIFT_COUNT, GABOR_WORD_COUNT)
    matcher = LogPolarGabor(keep=1)
    pairs = list_all_pairs(TEMPLATE_COUNT)
    return (
        create_comparison_call(matcher, extract_texture_templates(matcher), pairs),
        Call(partial(index.search, shifted_codes.view(np.uint8), 1), len(pairs)),
    )


@register_job("iris-extract", "Iris extraction, IITD")
def prepare_iris_extraction() -> Sides:
    paths = list_paths(find_data("iitd.csv"), "iris")[:IRIS_IMAGE_COUNT]
    images = [Sample(read_image(path)) for path in paths]
    preprocessor = RubberSheet()
    matcher = IrisCode()
    return (create_map_call(lambda image: matcher.extract(preprocessor.process(image)), images),)


@register_job("iris-compare", "Iris comparison, 16,384 bits, masks, ±15 shifts", peer="open-iris")
def prepare_iris_comparison() -> Sides:
    interpreter = find_peer_program("open-iris", "python")
    templates = generate_bit_words(TEMPLATE_COUNT, 2, IRIS_WORD_COUNT)
    # Three quarters of each mask's bits are set, as in the peer's script.
    templates[:, 1] |= generate_bit_words(TEMPLATE_COUNT, IRIS_WORD_COUNT)
    return (
        create_comparison_call(IrisCode(shifts=15), templates, list_all_pairs(TEMPLATE_COUNT)),
        Script([interpreter, PEER_SCRIPT_DIRECTORY / "open_iris.py"]),
    )


@register_job(
    "fingerprint-extract",
    "Fingerprint extraction, FVC",
    peer="NBIS mindtct",
    target=2,
    is_slow=True,
)
def prepare_fingerprint_extraction() -> Sides:
    from benchmarks.fingerprint import MultibioSystem, NbisSystem, read_rows

    rows = read_rows(find_data("fvc.csv"), "test")[::5]
    return (
        create_map_call(MultibioSystem().extract_template, rows),
        create_map_call(NbisSystem().extract_template, rows),
    )


def create_fingerprint_comparison_call(system: Any, rows: list[Any]) -> Call:
    """`system` and `rows` are those of benchmarks/fingerprint.py."""
    from benchmarks.fingerprint import extract_templates, list_pairs_within_groups, score_pairs

    pairs = list_pairs_within_groups(rows)
    return Call(partial(score_pairs, system, extract_templates(system, rows), pairs), len(pairs))


@register_job(
    "fingerprint-compare",
    "Fingerprint comparison, FVC",
    peer="NBIS bozorth3",
    target=12,
    is_slow=True,
)
def prepare_fingerprint_comparison() -> Sides:
    from benchmarks.fingerprint import MultibioSystem, NbisSystem, read_rows

    rows = read_rows(find_data("fvc.csv"), "test")[::3]
    return (
        create_fingerprint_comparison_call(MultibioSystem(), rows),
        create_fingerprint_comparison_call(NbisSystem(), rows),
    )


@register_job(
    "record-compare",
    "Minutiae record comparison, FVC",
    peer="NBIS bozorth3",
    target=2,
    is_slow=True,
)
def prepare_record_comparison() -> Sides:
    from benchmarks.fingerprint import NbisSystem, list_pairs_within_groups, read_rows

    rows = read_rows(find_data("fvc.csv"), "test")[::3]
    matcher = RecordMatcher()
    templates = [matcher.extract(Sample(read_image(row["path"]), meta=row)) for row in rows]
    return (
        create_comparison_call(matcher, templates, list_pairs_within_groups(rows)),
        create_fingerprint_comparison_call(NbisSystem(), rows),
    )


@register_job(
    "network-extract",
    "A photograph to a `face-network` template",
    "face-network",
    peer="an OpenCV script",
    target=1.11,
)
@register_job(
    "deep-extract",
    "A photograph to a `face-deep` template",
    "face-deep",
    peer="an OpenCV script",
    target=0.5,
)
def prepare_photograph_extraction(graph_name: str) -> Sides:
    """Every per-sample node of a graph runs, from the file to its qualities and templates."""
    from benchmarks.opencv_faces import create_extractor

    require_weights()
    paths = list_paths(find_data("lfw.csv"), "visible")[:PHOTOGRAPH_COUNT]
    nodes = [node for node in Registry().graph(graph_name).output.walk() if not node.per_trial]

    def run_nodes(path: Path) -> None:
        outputs: dict[str, Any] = {}
        for node in nodes:
            inputs = [outputs[source.name] for source in node.inputs]
            outputs[node.name] = node.component.run(*inputs) if inputs else Sample(read_image(path))

    return create_map_call(run_nodes, paths), create_map_call(create_extractor(), paths)
