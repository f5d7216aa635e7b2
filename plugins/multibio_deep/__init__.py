"""Faces in unconstrained photographs: detection by YuNet, and embeddings by SFace or dlib."""

from multibio import Named, hookimpl


@hookimpl
def multibio_preprocessors() -> Named:
    return {
        "yunet": "multibio_deep.detector:YuNet",
        "dlib-chip": "multibio_deep.crops:DlibChip",
        "arcface-crop": "multibio_deep.crops:ArcFaceCrop",
        "box-crop": "multibio_deep.crops:BoxCrop",
        "grey-crop": "multibio_deep.crops:GreyCrop",
    }


@hookimpl
def multibio_qualities() -> Named:
    return {
        "photo-quality": "multibio_deep.quality:PhotoQuality",
        "detection-confidence": "multibio_deep.quality:DetectionConfidence",
    }


@hookimpl
def multibio_matchers() -> Named:
    return {
        "sface": "multibio_deep.matcher:SFace",
        "dlib-resnet": "multibio_deep.matcher:DlibResnet",
    }
