"""The Python API, in a process that has already imported and loaded what it needs."""

from functools import partial

import cv2
import numpy as np

import multibio
from multibio import Gallery, Model, Sample, read_image
from multibio_nmi.registrar import Nmi

from .inputs import (
    BSSR1_SUBJECT_COUNT,
    ensure_cached_directory,
    ensure_crop_manifest,
    ensure_face_manifest,
    ensure_gallery,
    ensure_score_files,
    find_data,
    list_paths,
    prepare_output_path,
    train_model,
)
from .jobs import Sides, register_job
from .sides import Call, create_map_call

PROBE_COUNT = 10


@register_job("api-measure", "`measure`, 267,289 scores")
def prepare_measure() -> Sides:
    path = ensure_score_files(BSSR1_SUBJECT_COUNT) / "all/a"
    return (Call(partial(multibio.measure, path)),)


@register_job("api-fuse", "`fuse` by logistic, 2 x 267,289")
def prepare_fuse() -> Sides:
    directory = ensure_score_files(BSSR1_SUBJECT_COUNT)
    training_paths = sorted(directory.glob("train/*"))
    test_paths = sorted(directory.glob("test/*"))
    return (Call(partial(multibio.fuse, test_paths, "logistic", train=training_paths)),)


@register_job("api-evaluate", "`evaluate` of lbp, 175 faces")
def prepare_evaluate() -> Sides:
    return (Call(partial(multibio.evaluate, "lbp", ensure_face_manifest(), workers=1)),)


@register_job(
    "api-register", "Register a SpeakingFaces pair", peer="SimpleITK", target=15, is_slow=True
)
def prepare_register() -> Sides:
    from benchmarks.registration import create_misaligned_pair, read_pairs, register_with_simple_itk

    rng = np.random.default_rng(0)
    pairs = [
        create_misaligned_pair(visible, thermal, cv2.BORDER_REPLICATE, rng)
        for visible, thermal in read_pairs(find_data("speakingfaces.csv"))
    ]
    moving_images = [pair.moving for pair in pairs]
    fixed_images = [pair.fixed for pair in pairs]
    return (
        create_map_call(Nmi().register, moving_images, fixed_images),
        create_map_call(register_with_simple_itk, moving_images, fixed_images),
    )


@register_job(
    "api-verify",
    "`Gallery.verify` of such a pair by integrated",
    peer="SimpleITK's registration",
    target=10,
    is_slow=True,
)
def prepare_gallery_verify() -> Sides:
    from benchmarks.registration import read_pairs, register_with_simple_itk

    captures = [
        {"visible": visible, "thermal": thermal}
        for visible, thermal in read_pairs(find_data("speakingfaces.csv"))
    ]
    model = Model.load(train_model("integrated"), workers=1)
    gallery = Gallery(prepare_output_path("gallery"), model)
    gallery.enroll("subject", captures.pop(1))
    verify_probe = partial(gallery.verify, "subject")
    # A probe with no decision may stop early, which would understate the time.
    probes = [capture for capture in captures if verify_probe(capture).decision != "none"]
    moving_images = [Sample(probe["visible"]) for probe in probes]
    fixed_images = [Sample(probe["thermal"]) for probe in probes]
    return (
        create_map_call(verify_probe, probes),
        create_map_call(register_with_simple_itk, moving_images, fixed_images),
    )


@register_job(
    "api-identify-small", "`Gallery.identify` among 100", 100, peer="OpenCV LBPH", target=1
)
@register_job(
    "api-identify",
    "`Gallery.identify` among 10,000",
    10_000,
    peer="OpenCV LBPH",
    target=10,
    is_slow=True,
)
def prepare_identify(crop_count: int) -> Sides:
    gallery = ensure_gallery(crop_count)
    images = [read_image(path) for path in list_paths(ensure_crop_manifest(crop_count), "visible")]
    lbph = cv2.face.LBPHFaceRecognizer.create()
    lbph.train(images, np.arange(crop_count))
    probes = images[:: crop_count // PROBE_COUNT]
    return create_map_call(gallery.identify, probes), create_map_call(lbph.predict, probes)


@register_job(
    "api-search",
    "`Gallery.identify` among 100,000 embeddings",
    100_000,
    peer="faiss",
    target=2,
    is_slow=True,
)
def prepare_embedding_search(subject_count: int) -> Sides:
    from benchmarks import galleries

    index = galleries.create_faiss_index(subject_count)
    directory = ensure_cached_directory(
        "embeddings", lambda path: galleries.create_gallery(path / "gallery", subject_count)
    )
    probes = galleries.generate_probes(subject_count, PROBE_COUNT)
    return (
        create_map_call(Gallery(directory / "gallery").identify, probes),
        create_map_call(lambda probe: index.search(probe[None], galleries.CANDIDATE_COUNT), probes),
    )


@register_job("api-decide", "`Model.verify` of two crops by face, with its guard")
def prepare_model_verify() -> Sides:
    model = Model.load(train_model("face"), workers=1)
    paths = list_paths(ensure_crop_manifest(100), "visible")[: 2 * PROBE_COUNT]
    images = [read_image(path) for path in paths]
    return (create_map_call(model.verify, images[::2], images[1::2]),)
