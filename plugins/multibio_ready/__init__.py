"""The ready-made models. They hold aggregate numbers alone; benchmarks/ready_made.py makes them."""

from pathlib import Path

from multibio import hookimpl

DIRECTORY = Path(__file__).parent


@hookimpl
def multibio_models() -> dict[str, Path]:
    return {path.stem: path for path in DIRECTORY.glob("*.model")}


@hookimpl
def multibio_superseded_models() -> dict[str, Path]:
    """Those of 0.2.0 that use dlib's network, with thresholds that hold among look-alikes."""
    return {
        "9e7d9aad9557c204dbdb4cca091803cc5b0dafc7297e231bcc5b9dd8aab81e31": (
            DIRECTORY / "superseded" / "face-deep.model"
        ),
        "d44596fd2104999808baaa13fe26265406d45492f9a30e66a7a68a8ffd0682c6": (
            DIRECTORY / "superseded" / "multimodal-deep.model"
        ),
    }
