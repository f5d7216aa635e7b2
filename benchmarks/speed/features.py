"""Deployment and data formats: attempts, calibration, migration, clustering and the service."""

import atexit
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import multibio
from multibio import Model, read_image

from .inputs import (
    MULTIBIO,
    ensure_cached_directory,
    ensure_crop_manifest,
    ensure_face_manifest,
    ensure_gallery,
    find_data,
    list_paths,
    prepare_output_path,
    train_model,
)
from .jobs import Sides, register_job
from .sides import Call, Command, WallTimeCall, create_map_call

SERVICE_CALL_COUNT = 20


def train_embedding_model() -> Model:
    from benchmarks.clustering import TRAINING_SAMPLE_COUNT, generate_embeddings

    embeddings, subjects = generate_embeddings(0, TRAINING_SAMPLE_COUNT)
    columns = {"subject": subjects, "embedding": embeddings}
    return multibio.train("embedding", columns, save=prepare_output_path("embedding.model"))


@register_job("burst", "`verify` of 10 frames", peer="one frame", target=1 / 2)
def prepare_burst_verification() -> Sides:
    reference, *frames = list_paths(ensure_crop_manifest(100), "visible")[:11]
    command = [MULTIBIO, "verify", train_model("lbp"), "--reference", reference]
    probe_options = [f"--probe={path}" for path in frames]
    return Command([*command, *probe_options]), Command([*command, probe_options[0]])


@register_job("api-burst", "`Model.verify` of 10 frames", 10, peer="one frame")
@register_job("api-burst-long", "`Model.verify` of 99 frames", 99, peer="one frame")
def prepare_burst_call(frame_count: int) -> Sides:
    model = Model.load(train_model("lbp"), workers=1)
    reference, *frames = map(read_image, list_paths(ensure_crop_manifest(100), "visible"))
    return (
        Call(partial(model.verify, reference, frames[:frame_count])),
        Call(partial(model.verify, reference, frames[0])),
    )


@register_job("verify-graph", "`verify` by a graph of one model node", peer="the model itself")
def prepare_model_node() -> Sides:
    registry_path = prepare_output_path("door.yaml")
    nodes = "{score: {model: fingerprint}}"
    registry_path.write_text(
        f"graphs: {{door: {{inputs: [fingerprint], nodes: {nodes}, output: score}}}}"
    )
    reference, probe = list_paths(find_data("fvc.csv"), "fingerprint")[:2]
    options = ["--reference", reference, "--probe", probe]
    return (
        Command([MULTIBIO, "verify", "door", "--registry", registry_path, *options]),
        Command([MULTIBIO, "verify", "fingerprint", *options]),
    )


@register_job("calibrate-small", "`calibrate`, 100 faces", 100, peer="`train`")
@register_job("calibrate", "`calibrate`, 1,000 faces", 1000, peer="`train`", is_slow=True)
def prepare_calibration(crop_count: int) -> Sides:
    options = [ensure_crop_manifest(crop_count), "--out", prepare_output_path("site.model")]
    return (
        Command([MULTIBIO, "calibrate", train_model("lbp"), *options]),
        Command([MULTIBIO, "train", "lbp", *options]),
    )


@register_job("migrate-small", "`gallery migrate`, 100 faces", 100, peer="`enroll --force`")
@register_job(
    "migrate", "`gallery migrate`, 1,000 faces", 1000, peer="`enroll --force`", is_slow=True
)
def prepare_migration(crop_count: int) -> Sides:
    gallery_path = prepare_output_path("gallery")
    options = [train_model("gabor"), "--manifest", ensure_crop_manifest(crop_count)]
    return (
        Command(
            [MULTIBIO, "gallery", "migrate", gallery_path, "--model", *options],
            setup=partial(shutil.copyfile, ensure_gallery(crop_count).path, gallery_path),
        ),
        Command(
            [MULTIBIO, "enroll", *options, "--gallery", gallery_path, "--force"],
            setup=partial(prepare_output_path, "gallery"),
        ),
    )


@register_job("duplicates", "`gallery duplicates`, 1,000 faces", is_slow=True)
def prepare_duplicate_search() -> Sides:
    return (Command([MULTIBIO, "gallery", "duplicates", ensure_gallery(1000).path]),)


@register_job("cluster", "`cluster`, 100 faces")
def prepare_clustering() -> Sides:
    options = [ensure_crop_manifest(100), "--out", prepare_output_path("clusters.csv")]
    return (Command([MULTIBIO, "cluster", train_model("lbp"), *options]),)


@register_job("api-cluster-small", "`cluster`, 2,000 embeddings", 2000, peer="DBSCAN")
@register_job(
    "api-cluster", "`cluster`, 30,000 embeddings", 30_000, peer="DBSCAN", target=2, is_slow=True
)
def prepare_cluster_call(count: int) -> Sides:
    from benchmarks.clustering import DBSCAN_DISTANCE, generate_embeddings
    from sklearn.cluster import DBSCAN

    model = Model.load(train_embedding_model().file, workers=1)
    embeddings, _ = generate_embeddings(1, count)
    dbscan = DBSCAN(eps=DBSCAN_DISTANCE, min_samples=2, metric="cosine")
    return Call(partial(multibio.cluster, model, embeddings)), Call(partial(dbscan.fit, embeddings))


@register_job("api-matrix", "`Model.score_matrix`, 100 x 100 faces")
def prepare_score_matrix() -> Sides:
    model = Model.load(train_model("lbp"), workers=1)
    templates = model.templates(list_paths(ensure_crop_manifest(100), "visible"))
    return (Call(partial(model.score_matrix, templates, templates)),)


@register_job("api-flir", "Read a radiometric FLIR JPEG")
def prepare_flir_reading() -> Sides:
    paths = sorted(find_data("flir").glob("*.jpg"))
    return (create_map_call(partial(read_image, input_name="thermal"), paths),)


@register_job("metrics-detector", "`metrics` of a spoof detector, 100,000 presentations")
def prepare_detector_metrics() -> Sides:
    def write_scores(directory: Path) -> None:
        rng = np.random.default_rng(0)
        attacks = rng.choice(["", "print", "replay"], 100_000)
        scores = rng.normal(size=len(attacks)) + 3 * (attacks == "")
        pl.DataFrame({"attack": attacks, "detector": scores}).write_csv(directory / "scores.csv")

    path = ensure_cached_directory("detector", write_scores) / "scores.csv"
    return (Command([MULTIBIO, "metrics", path, "--countermeasure", "detector", "--json"]),)


@register_job("serve", "`POST /verify` of two faces", 1, peer="the call in process")
@register_job("serve-burst", "`POST /verify` of 10 frames", 10, peer="the call in process")
def prepare_service(frame_count: int) -> Sides:
    from benchmarks.service import encode_form, send_requests, start_server

    paths = list_paths(ensure_face_manifest(), "visible")[: frame_count + 1]
    reference, *frames = (path.read_bytes() for path in paths)
    parts = [("reference.visible", reference), *(("probe.visible", frame) for frame in frames)]
    model_path = train_model("lbp")
    servers = ExitStack()
    atexit.register(servers.close)
    _, port = servers.enter_context(start_server(str(model_path)))
    send_all = partial(send_requests, port, encode_form(parts), SERVICE_CALL_COUNT)
    model = Model.load(model_path, workers=1)
    return WallTimeCall(send_all, SERVICE_CALL_COUNT), WallTimeCall(
        partial(model.verify, reference, frames)
    )
