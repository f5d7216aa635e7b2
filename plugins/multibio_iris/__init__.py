"""Iris recognition: segmentation, a phase code and quality measures."""

from multibio import Named, hookimpl


@hookimpl
def multibio_preprocessors() -> Named:
    return {"rubber-sheet": "multibio_iris.sheet:RubberSheet"}


@hookimpl
def multibio_qualities() -> Named:
    return {"iris-quality": "multibio_iris.quality:IrisQuality"}


@hookimpl
def multibio_matchers() -> Named:
    return {"iris-code": "multibio_iris.matcher:IrisCode"}
