"""Local binary pattern matchers."""

from multibio import Named, hookimpl


@hookimpl
def multibio_matchers() -> Named:
    return {"lbp": "multibio_lbp.matchers:Lbp", "whitened-lbp": "multibio_lbp.matchers:WhitenedLbp"}
