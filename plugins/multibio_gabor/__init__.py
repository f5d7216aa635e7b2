"""The 2D log polar Gabor matcher."""

from multibio import Named, hookimpl


@hookimpl
def multibio_matchers() -> Named:
    return {"log-polar-gabor": "multibio_gabor.matcher:LogPolarGabor"}
