"""Score fusion that chooses its own method."""

from multibio import Named, hookimpl


@hookimpl
def multibio_belief_fusers() -> Named:
    return {"auto": "multibio_auto.fuser:Auto"}
