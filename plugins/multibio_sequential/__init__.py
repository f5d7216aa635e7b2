"""Sequential score fusion: beliefs, their likelihood ratio, and an SVM."""

from multibio import Named, hookimpl


@hookimpl
def multibio_belief_fusers() -> Named:
    return {"sequential": "multibio_sequential.fuser:Sequential"}
