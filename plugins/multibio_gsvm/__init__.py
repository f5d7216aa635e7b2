"""The 2ν granular support vector machine, and image fusion with it."""

from multibio import Named, hookimpl


@hookimpl
def multibio_image_fusers() -> Named:
    return {"gsvm": "multibio_gsvm.fuser:GsvmFuser"}
