"""Registration by normalised mutual information."""

from multibio import Named, hookimpl


@hookimpl
def multibio_registrars() -> Named:
    return {"nmi": "multibio_nmi.registrar:Nmi"}


@hookimpl
def multibio_preprocessors() -> Named:
    return {"congeal": "multibio_nmi.congealing:Congeal"}
