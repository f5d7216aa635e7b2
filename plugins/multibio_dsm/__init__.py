"""Score fusion by Dezert-Smarandache theory."""

from multibio import Named, hookimpl


@hookimpl
def multibio_belief_fusers() -> Named:
    return {"dsm": "multibio_dsm.fuser:Dsm"}
