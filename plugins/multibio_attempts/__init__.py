"""Methods for attempts of several samples, and limits on their quality."""

from multibio import Named, hookimpl


@hookimpl
def multibio_poolers() -> Named:
    return {"likelihood": "multibio_attempts.pooler:LikelihoodPooler"}


@hookimpl
def multibio_gates() -> Named:
    return {"limits": "multibio_attempts.limits:QualityLimits"}
