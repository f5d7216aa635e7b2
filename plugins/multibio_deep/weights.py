"""The networks' weights: downloaded once from their publishers, or read from a local directory."""

import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from multibio import InputError
from multibio.toolkit.directories import get_cache_directory

DIRECTORY_VARIABLE = "MULTIBIO_WEIGHTS"
"""The environment variable that names a local directory with the files."""
TIMEOUT_SECONDS = 20
RETRY_COUNT = 2
URL_CREDENTIALS = re.compile(r"(?<=//)\S*@")
"""The user and password in a proxy's URL, which an error message must not repeat."""


class WeightFile(NamedTuple):
    """A published file, pinned by its hash."""

    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


WEIGHT_FILES = {
    "yunet": WeightFile(
        "https://huggingface.co/opencv/face_detection_yunet/resolve/"
        "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310/face_detection_yunet_2023mar.onnx",
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    ),
    "sface": WeightFile(
        "https://huggingface.co/opencv/face_recognition_sface/resolve/"
        "3d7082438a6e4551e840c9b2bb60b71e8da4b524/face_recognition_sface_2021dec.onnx",
        "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
    ),
    "resnet": WeightFile(
        "https://github.com/davisking/dlib-models/raw/fd81b6308a6a73d4ce08859eb2f4b628a21e27a2/"
        "dlib_face_recognition_resnet_model_v1.dat.bz2",
        "abb1f61041e434465855ce81c2bd546e830d28bcbed8d27ffbe5bb408b11553a",
    ),
}


def read_weights(file: WeightFile) -> bytes:
    """Return a file's content, checked by hash. `DIRECTORY_VARIABLE` turns downloads off."""
    if directory := os.environ.get(DIRECTORY_VARIABLE):
        path = Path(directory).expanduser() / file.name
    else:
        path = _download_file(file)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise _build_error(f"{path} cannot be read ({error.strerror})") from error
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise _build_error(f"{path} is not the published file, whose SHA-256 is {file.sha256}")
    return content


def _download_file(file: WeightFile) -> Path:
    import pooch

    directory = get_cache_directory()
    store = pooch.create(
        directory,
        base_url="",
        registry={file.name: file.sha256},
        urls={file.name: file.url},
        retry_if_failed=RETRY_COUNT,
    )
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS)
    try:
        return Path(store.fetch(file.name, downloader=downloader))
    except (OSError, ValueError) as error:
        cause = URL_CREDENTIALS.sub("***@", str(error)).rstrip(".")
        raise _build_error(
            f"{file.name} cannot be downloaded to {directory}: {type(error).__name__}: {cause}"
        ) from error


def _build_error(cause: str) -> InputError:
    file_list = "".join(f"\n  {file.name} from {file.url}" for file in WEIGHT_FILES.values())
    return InputError(
        f"{cause}. Put these files in a directory, and name it in {DIRECTORY_VARIABLE}:{file_list}"
    )
