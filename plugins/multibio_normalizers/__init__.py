"""Score normalisers."""

from multibio import Named, hookimpl


@hookimpl
def multibio_normalizers() -> Named:
    return {
        "min-max": "multibio_normalizers.scaled:MinMax",
        "z": "multibio_normalizers.scaled:ZScore",
        "tanh": "multibio_normalizers.scaled:Tanh",
        "cohort": "multibio_normalizers.cohort:CohortNormalizer",
        "quality-z": "multibio_normalizers.quality:QualityNormalizer",
    }
