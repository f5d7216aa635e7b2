"""A matcher on histograms of oriented gradients."""

from multibio import Named, hookimpl


@hookimpl
def multibio_matchers() -> Named:
    return {"whitened-hog": "multibio_hog.matcher:WhitenedHog"}
