"""Conversion of one sample to the format of a registered writer."""

from collections.abc import Callable, Mapping
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.contracts.errors import Failure, InputError
from multibio.datasets.captures import Capture, Media, convert_to_source, normalize_metadata
from multibio.engine.readers import load_readers
from multibio.io.files import write_new_file
from multibio.registry import Registry

OWNER_ONLY_MODE = 0o600


@validate_arguments
def convert(
    sample: Media,
    to: str,
    meta: Mapping[str, Any] | None = None,
    registry: Registry | None = None,
    save: FilePath | None = None,
) -> bytes:
    """Encode a sample in another format, or raise `Failure`.

    Args:
        sample: A file's path or content.
        to: The format, such as "iso-19794-2" or "ansi-378" for a fingerprint's minutiae.
        meta: The sample's metadata, such as `{"dpi": 500}`.
        registry: A registry with your own plugin files.
        save: A file to write, readable by its owner only. A different file at that path is not
            replaced.

    Returns:
        The encoded sample.
    """
    registry = registry or Registry()
    encode_sample = registry.catalog.find("writer", to)
    capture = Capture(
        {"sample": convert_to_source(sample, "the sample")}, meta=normalize_metadata(meta or {})
    )
    readers = load_readers([capture], registry.catalog)
    try:
        if _takes_several_samples(encode_sample):
            samples = capture.read_all("sample", readers)
        else:
            samples = [capture.read("sample", readers)]
    except Failure as failure:
        raise InputError(failure.detail) from failure
    try:
        content = encode_sample(*samples)
    except Failure as failure:
        file_name = capture.describe_inputs(frozenset(capture.inputs))
        raise Failure(failure.reason, f"{file_name}: {failure.detail}") from failure
    if save:
        write_new_file(Path(save), content, OWNER_ONLY_MODE)
    return content


def _takes_several_samples(writer: Callable[..., bytes]) -> bool:
    parameters = signature(writer).parameters.values()
    return any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in parameters)
