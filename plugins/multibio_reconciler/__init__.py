"""Dynamic selection of matchers and fusion rules by image quality."""

from multibio import Named, hookimpl


@hookimpl
def multibio_qualities() -> Named:
    return {"face-quality": "multibio_reconciler.quality:FaceQuality"}


@hookimpl
def multibio_selectors() -> Named:
    return {"reconciler": "multibio_reconciler.selector:Reconciler"}
