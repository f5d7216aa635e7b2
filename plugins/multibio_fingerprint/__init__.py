"""Fingerprints: ridge enhancement, matchers of minutiae and of ridge texture, standard records."""

from multibio import Named, hookimpl


@hookimpl
def multibio_preprocessors() -> Named:
    return {"ridges": "multibio_fingerprint.enhancer:Enhancer"}


@hookimpl
def multibio_qualities() -> Named:
    return {
        "record-quality": "multibio_fingerprint.quality:RecordQuality",
        "ridge-quality": "multibio_fingerprint.quality:RidgeQuality",
    }


@hookimpl
def multibio_matchers() -> Named:
    return {
        "minutiae": "multibio_fingerprint.matchers:Minutiae",
        "minutiae-record": "multibio_fingerprint.record_matcher:RecordMatcher",
        "ridge-texture": "multibio_fingerprint.matchers:RidgeTexture",
    }


@hookimpl
def multibio_readers() -> Named:
    return {
        "FMR\0": "multibio_fingerprint.records:read_record",
        "\xff\xa0": "multibio_fingerprint.wsq:read_wsq",
    }


@hookimpl
def multibio_writers() -> Named:
    return {
        "iso-19794-2": "multibio_fingerprint.conversion:write_iso",
        "ansi-378": "multibio_fingerprint.conversion:write_ansi",
    }
