"""Whole commands, from the start of the process to its exit."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import multibio

from .inputs import (
    BSSR1_SUBJECT_COUNT,
    MULTIBIO,
    OUTPUT_DIRECTORY,
    PEER_SCRIPT_DIRECTORY,
    ensure_crop_manifest,
    ensure_face_manifest,
    ensure_gallery,
    ensure_score_files,
    find_data,
    find_peer_program,
    list_paths,
    prepare_output_path,
    require_weights,
    train_model,
)
from .jobs import MissingRequirementError, Sides, register_job
from .sides import Command

OUTPUT_OPTIONS = ("--out", OUTPUT_DIRECTORY)


def create_core_sides(*arguments: object) -> Sides:
    """Return a command on two cores and on one. It starts a worker for each core that it has."""
    if len(os.sched_getaffinity(0)) < 2:
        raise MissingRequirementError("needs two cores")
    command = [MULTIBIO, *arguments, *OUTPUT_OPTIONS]
    return Command(command), Command(command, core_count=1)


def create_bob_command(*arguments: object) -> Command:
    return Command([find_peer_program("bob", "bob"), *arguments])


def create_bob_fusion_command(subject_count: int) -> Command:
    directory = ensure_score_files(subject_count)
    paths = [directory / name for name in ("train/a", "test/a", "train/b", "test/b")]
    options = ["-g", "train", "-g", "dev", "-a", "llr", "-f", "-o", OUTPUT_DIRECTORY]
    return create_bob_command("fusion", "fuse", *paths, *options)


def create_verify_command() -> Command:
    paths = list_paths(ensure_face_manifest(), "visible")
    options = ["--reference", f"visible={paths[0]}", "--probe", f"visible={paths[2]}"]
    return Command([MULTIBIO, "verify", train_model("lbp"), *options])


@register_job("help", "`--help`", "--help", peer="bob --help", target=10)
@register_job("list", "`list`", "list", peer="bob --help", target=10)
def prepare_startup(argument: str) -> Sides:
    return Command([MULTIBIO, argument]), create_bob_command("--help")


@register_job("metrics-small", "`metrics`, 2,500 scores", 50, peer="bob")
@register_job(
    "metrics", "`metrics`, 267,289 scores", BSSR1_SUBJECT_COUNT, peer="bob", target=15, is_slow=True
)
def prepare_metrics(subject_count: int) -> Sides:
    path = ensure_score_files(subject_count) / "all/a"
    return Command([MULTIBIO, "metrics", path, "--json"]), create_bob_command(
        "bio", "metrics", path
    )


@register_job("fuse-small", "`fuse` by logistic, 2 x 2,500", 50, peer="bob llr")
@register_job(
    "fuse",
    "`fuse` by logistic, 2 x 267,289",
    BSSR1_SUBJECT_COUNT,
    peer="bob llr",
    target=10,
    is_slow=True,
)
def prepare_logistic_fusion(subject_count: int) -> Sides:
    directory = ensure_score_files(subject_count)
    arguments = [MULTIBIO, "fuse", directory / "test/a", directory / "test/b"]
    arguments += ["--train", directory / "train/a", "--train", directory / "train/b"]
    arguments += ["--rule", "logistic", "--no-report", *OUTPUT_OPTIONS]
    return Command(arguments), create_bob_fusion_command(subject_count)


@register_job(
    "fuse-default", "`fuse` with no option, 2 x 267,289", peer="bob llr", target=4, is_slow=True
)
def prepare_default_fusion() -> Sides:
    """Ours cross-validates, and writes a report. bob trains on a quarter of the trials."""
    paths = sorted(ensure_score_files(BSSR1_SUBJECT_COUNT).glob("all/*"))
    return (
        Command([MULTIBIO, "fuse", *paths, *OUTPUT_OPTIONS]),
        create_bob_fusion_command(BSSR1_SUBJECT_COUNT),
    )


@register_job("fuse-attacks", "`fuse` with a countermeasure, SASV", is_slow=True)
def prepare_countermeasure_fusion() -> Sides:
    options = ["--countermeasure", "countermeasure", *OUTPUT_OPTIONS]
    return (Command([MULTIBIO, "fuse", find_data("sasv.csv"), *options]),)


@register_job("fuse-auto", "`fuse` by auto, BSSR1's 4 x 267,289", is_slow=True)
def prepare_auto_fusion() -> Sides:
    directory = find_data("bssr1")
    options = ["--train-subjects", directory / "train-subjects.txt", "--no-report", *OUTPUT_OPTIONS]
    return (Command([MULTIBIO, "fuse", *sorted(directory.glob("*.csv")), *options]),)


@register_job(
    "evaluate-small", "`evaluate lbp`, 175 faces, with its report", peer="`verify`", target=1 / 2
)
def prepare_small_evaluation() -> Sides:
    arguments = [MULTIBIO, "evaluate", "lbp", ensure_face_manifest(), *OUTPUT_OPTIONS]
    return Command(arguments), create_verify_command()


@register_job(
    "evaluate", "`evaluate lbp`, Yale B", peer="an OpenCV LBPH script", target=1, is_slow=True
)
@register_job(
    "evaluate-model",
    "`evaluate` of a trained `lbp` model, Yale B",
    True,
    peer="an OpenCV LBPH script",
    target=2,
    is_slow=True,
)
def prepare_evaluation(is_trained: bool = False) -> Sides:
    manifest_path = find_data("yaleb.csv")
    system: str | Path = "lbp"
    if is_trained:
        system = prepare_output_path("yaleb.model")
        multibio.train("lbp", manifest_path, save=system)
    script_path = PEER_SCRIPT_DIRECTORY / "lbph.py"
    return (
        Command([MULTIBIO, "evaluate", system, manifest_path, "--no-report", *OUTPUT_OPTIONS]),
        Command([sys.executable, script_path, manifest_path, prepare_output_path("lbph.csv")]),
    )


@register_job(
    "cores", "`evaluate lbp,gabor,face`, Yale B", peer="one core", target=1.8, is_slow=True
)
def prepare_parallel_evaluation() -> Sides:
    return create_core_sides("evaluate", "lbp,gabor,face", find_data("yaleb.csv"), "--no-report")


@register_job(
    "cores-deep",
    "`evaluate face-deep --pretrained`, LFW",
    peer="one core",
    target=1.9,
    is_slow=True,
)
def prepare_parallel_deep_evaluation() -> Sides:
    require_weights()
    options = ["--pretrained", "--no-report"]
    return create_core_sides("evaluate", "face-deep", find_data("lfw.csv"), *options)


@register_job("cores-fuse", "`fuse` with no option, 2 x 267,289", peer="one core", is_slow=True)
def prepare_parallel_fusion() -> Sides:
    return create_core_sides("fuse", *sorted(ensure_score_files(BSSR1_SUBJECT_COUNT).glob("all/*")))


@register_job("train", "`train lbp`, 70 faces", "lbp")
@register_job("train-integrated", "`train integrated`, 70 pairs", "integrated", is_slow=True)
def prepare_training(graph: str) -> Sides:
    model_path = prepare_output_path("model")
    return (Command([MULTIBIO, "train", graph, ensure_face_manifest(), "--out", model_path]),)


@register_job("enroll", "`enroll`, 175 faces")
def prepare_enrolment() -> Sides:
    options = ["--manifest", ensure_face_manifest(), "--gallery", OUTPUT_DIRECTORY / "gallery"]
    delete_gallery = partial(prepare_output_path, "gallery")
    return (Command([MULTIBIO, "enroll", train_model("lbp"), *options], setup=delete_gallery),)


@register_job("verify", "`verify`, two faces")
def prepare_verification() -> Sides:
    return (create_verify_command(),)


def create_first_run_sides(command: Command) -> Sides:
    """Return `command` with empty caches of networks and kernels, and `command` itself."""
    cache_directory = OUTPUT_DIRECTORY / "cache"
    variables = [f"XDG_CACHE_HOME={cache_directory}", f"NUMBA_CACHE_DIR={cache_directory}"]
    delete_cache = partial(shutil.rmtree, cache_directory, ignore_errors=True)
    return Command(["env", *variables, *command.arguments], setup=delete_cache), command


def create_ready_made_command(model_name: str, manifest_name: str, column: str) -> Command:
    reference, probe = list_paths(find_data(manifest_name), column)[:2]
    return Command([MULTIBIO, "verify", model_name, "--reference", reference, "--probe", probe])


def create_deep_verify_command() -> Command:
    require_weights()
    return create_ready_made_command("face-deep", "lfw.csv", "visible")


@register_job(
    "verify-first", "The first `verify`, which compiles", peer="a later one", target=1 / 2
)
def prepare_first_verification() -> Sides:
    return create_first_run_sides(create_verify_command())


@register_job(
    "verify-deep", "`verify face-deep`, two photographs", peer="an OpenCV script", target=1 / 1.3
)
def prepare_deep_verification() -> Sides:
    command = create_deep_verify_command()
    script_path = PEER_SCRIPT_DIRECTORY / "sface.py"
    image_paths = list_paths(find_data("lfw.csv"), "visible")[:2]
    weights_directory = os.environ["MULTIBIO_WEIGHTS"]
    return command, Command([sys.executable, script_path, weights_directory, *image_paths])


@register_job("verify-deep-first", "The first `verify face-deep`", peer="a later one", target=1 / 2)
def prepare_first_deep_verification() -> Sides:
    return create_first_run_sides(create_deep_verify_command())


@register_job("verify-prints", "`verify fingerprint`", "fingerprint", "fvc.csv", "fingerprint")
@register_job("verify-iris", "`verify iris`", "iris", "iitd.csv", "iris")
def prepare_ready_made_verification(model_name: str, manifest_name: str, column: str) -> Sides:
    return (create_ready_made_command(model_name, manifest_name, column),)


@register_job("convert", "`convert`, a WSQ image to ISO 19794-2")
def prepare_conversion() -> Sides:
    image_path = find_data("fingerprint-formats/sample.wsq")
    options = ["--to", "iso-19794-2", "--out", prepare_output_path("print.iso")]
    return (Command([MULTIBIO, "convert", image_path, *options]),)


@register_job("identify-small", "`identify` among 100", 100)
@register_job("identify", "`identify` among 10,000", 10_000, is_slow=True)
def prepare_identification(crop_count: int) -> Sides:
    probe_path = list_paths(ensure_crop_manifest(crop_count), "visible")[0]
    options = ["--gallery", ensure_gallery(crop_count).path, "--probe", f"visible={probe_path}"]
    return (Command([MULTIBIO, "identify", train_model("lbp"), *options]),)


@register_job("register", "`register`, a synthetic pair")
def prepare_registration() -> Sides:
    paths = [list_paths(ensure_face_manifest(), column)[0] for column in ("visible", "thermal")]
    return (Command([MULTIBIO, "register", *paths, "--out", prepare_output_path("aligned.png")]),)
