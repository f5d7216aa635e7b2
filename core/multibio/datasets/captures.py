"""Captures: one file, byte string or array for each input of a graph."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from io import BytesIO, IOBase
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from multibio.contracts.errors import Failure, InputError, Reason
from multibio.contracts.hooks import FileFormat
from multibio.contracts.sample import Array, Sample
from multibio.datasets.column_names import normalize_column_name
from multibio.datasets.images import (
    UnknownImageFormatError,
    decode_image,
    extract_pixels,
    has_image_shape,
    is_animation,
)
from multibio.datasets.positions import get_position_key, parse_position
from multibio.datasets.readers import (
    Reader as Reader,
    ReaderResult,
    describe_error,
    detect_reader,
    load_function,
    read_content,
    wrap_reader_errors,
)
from multibio.io.files import hash_file, hash_repr
from multibio.io.serialization import describe_type, hash_serialized

MIN_IMAGE_ARRAY_SIDE_PIXELS = 24
"""An array with a shorter side is taken for a feature matrix."""
SUFFIX_HINT = (
    "If a plugin reads it by suffix, the data needs a name with that suffix, such as 'a.wav': the "
    "attribute `name` of an io.BytesIO, or an upload's filename"
)

type Media = str | PathLike[str] | Array | Image.Image | bytes | IOBase
"""One input of a capture, in any form that the public API accepts."""


class FileBytes(NamedTuple):
    """A file in memory. The suffix of `name` selects its reader."""

    content: bytes
    name: str

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix

    def __str__(self) -> str:
        return self.name


class PixelArray(np.ndarray[Any, Any]):
    """The pixels of a PIL image. The type marks them as an image, whatever their size and dtype."""


type Source = Path | FileBytes | Array
"""One input of a capture, as `convert_to_source` normalizes it."""


def normalize_metadata(meta: Mapping[str, Any]) -> dict[str, str]:
    """Convert `meta` to the form of a manifest's columns: lower-case names and string values.

    The input's name in a key such as `fingerprint.dpi` keeps its case.
    """
    normalized = {}
    for key, value in meta.items():
        input_name, separator, name = key.rpartition(".")
        normalized[input_name + separator + normalize_column_name(name)] = str(value)
    return normalized


def convert_to_source(media: Media, name: str) -> Source:
    """Normalize `media`. Messages call it `name`, unless it is a path or a named file object."""
    if isinstance(media, str | PathLike):
        return Path(media)
    if isinstance(media, IOBase):
        name = str(getattr(media, "name", name))
        media = media.read()
    if isinstance(media, bytes):
        return FileBytes(media, name)
    if isinstance(media, Image.Image):
        return extract_pixels(media.copy()).view(PixelArray)
    if not isinstance(media, np.ndarray) or media.dtype.kind not in "biuf":
        raise InputError(
            f"{name}: give a path, an array of numbers, an image or bytes; "
            f"not {describe_type(media)}"
        )
    if media.ndim == 3 and media.shape[2] == 1:
        return media[..., 0]
    if media.ndim == 3 and media.shape[2] == 4:
        return media[..., :3]  # without the alpha channel
    return media


@dataclass(frozen=True, eq=False)
class Capture:
    """The inputs of one presentation: a manifest row, or one side of a verification."""

    inputs: Mapping[str, Source]
    id: str = ""
    meta: Mapping[str, str] = field(default_factory=dict)
    """A key such as `fingerprint.dpi` applies to that input only."""
    outputs: Mapping[str, Any] = field(default_factory=dict)
    """For a capture restored from a template, its precomputed outputs by node hash."""
    known_hash: str = ""
    """For a capture restored from a template, the `content_hash` of the original capture."""
    sample_indices: Mapping[str, int] = field(default_factory=dict)
    """For an input whose file holds several samples, the one that this capture stands for."""
    index: int = 0
    """Its position in the list that the caller gave as one attempt."""

    @cached_property
    def hashes(self) -> dict[str, str]:
        """The hash of each input's content. An unreadable file has none, and fails in `read`."""
        hashes = {}
        for name, source in self.inputs.items():
            if isinstance(source, FileBytes):
                hashes[name] = sha256(source.content).hexdigest()
            elif isinstance(source, np.ndarray):
                hashes[name] = hash_serialized(source)
            else:
                with suppress(InputError):
                    hashes[name] = hash_file(source)
        for name in hashes.keys() & self.sample_indices.keys():
            hashes[name] = hash_repr(hashes[name], self.sample_indices[name])
        return hashes

    @property
    def content_hash(self) -> str:
        """One hash of all inputs. Templates and galleries store it."""
        if self.known_hash:
            return self.known_hash
        return hash_repr({name: self.hashes.get(name) for name in sorted(self.inputs)})

    def with_absolute_paths(self) -> Capture:
        """A copy for a process with another working directory."""
        inputs = {
            name: source.absolute() if isinstance(source, Path) else source
            for name, source in self.inputs.items()
        }
        return replace(self, inputs=inputs)

    def describe_inputs(self, input_names: frozenset[str]) -> str:
        """For messages: the file name of each input, or the input's name if it has no file."""
        labels = []
        for name in sorted(input_names):
            source = self.inputs.get(name)
            label = str(source) if isinstance(source, Path | FileBytes) else name
            if frame := self.meta.get(f"{name}.frame"):
                label += f" (frame {frame})"
            elif name in self.sample_indices:
                label += f" (sample {self.sample_indices[name] + 1})"
            labels.append(label)
        return ", ".join(labels)

    def get_position(self, name: str) -> bytes:
        """Return the finger, eye or hand that is stated for the input `name`, or b""."""
        if (stored := self.outputs.get(get_position_key(name))) is not None:
            return stored.tobytes().rstrip(b"\0")
        return parse_position(self.meta.get(f"{name}.position") or self.meta.get("position", ""))

    def is_image(self, name: str, readers: Mapping[str, Reader]) -> bool:
        """Whether the input `name` is an image. Nothing is decoded.

        - A file or its bytes is an image unless one of `readers` matches its suffix or signature,
          since `read` passes every other file to the image decoder. So a corrupt or unreadable
          file counts as an image, and a WSQ file, which a plugin decodes, does not. A
          `FileFormat` states whether its files are images.
        - A PIL image is an image.
        - An array is an image if it is shaped (height, width) or (height, width, 3), both sides
          are at least `MIN_IMAGE_ARRAY_SIDE_PIXELS`, and it is uint8, uint16, or floating-point
          with no negative value. That excludes vectors, and feature matrices that are narrow or
          signed.
        - An input that the capture lacks is not an image.
        """
        source = self.inputs.get(name)
        if source is None:
            return False
        if isinstance(source, np.ndarray):
            return _is_image_array(source)
        try:
            reader = _find_reader(source, readers)
        except OSError:
            return True
        return reader.has_images if isinstance(reader, FileFormat) else reader is None

    def may_have_several_samples(self, name: str, readers: Mapping[str, Reader]) -> bool:
        """Whether the input `name` is an animated image, or has a multi-sample reader.

        Nothing is decoded, so `read_all` may still return one sample, or fail.
        """
        source = self.inputs.get(name)
        if source is None or isinstance(source, np.ndarray):
            return False
        try:
            if reader := _find_reader(source, readers):
                return getattr(reader, "multi_sample", False)
            with _open_source(source) as stream:
                return is_animation(stream)
        except OSError:
            return False

    def read(self, name: str, readers: Mapping[str, Reader]) -> Sample:
        """Read the only sample of the input `name`, or raise `Failure`."""
        sample, *other_samples = samples = self.read_all(name, readers)
        if name in self.sample_indices:
            return samples[self.sample_indices[name]]
        if other_samples:
            label = self.describe_inputs(frozenset([name]))
            cause = f"it holds {len(other_samples) + 1} samples, and this step takes one"
            raise Failure(Reason.UNREADABLE, f"{label}: {cause}")
        return sample

    def read_all(self, name: str, readers: Mapping[str, Reader]) -> list[Sample]:
        """Read every sample of the input `name`, or raise `Failure`.

        A file goes to the reader of its suffix, else to the reader that detects its content, else
        to the image decoder.
        """
        source = self.inputs.get(name)
        if source is None:
            raise Failure(Reason.MISSING, f"no {name} file")
        try:
            data = _read_source(source, readers, name, self._merge_metadata(name, {}))
        except Failure:
            raise
        except Exception as error:  # each reader has its own exception types for corrupt files
            raise Failure(Reason.UNREADABLE, f"{source}: {describe_error(error)}") from error
        samples = _convert_to_samples(data)
        if not all(sample.data.size for sample in samples):
            label = self.describe_inputs(frozenset([name]))
            raise Failure(Reason.UNREADABLE, f"{label}: it holds no values")
        # One stated value must not replace those that tell the samples apart, such as positions.
        distinct_keys = _find_distinct_keys(samples)
        results = []
        for sample in samples:
            meta = self._merge_metadata(name, sample.meta)
            meta.update((key, str(sample.meta[key])) for key in distinct_keys & sample.meta.keys())
            results.append(replace(sample, id=self.id, meta=meta))
        return results

    def _merge_metadata(self, name: str, reader_meta: Mapping[str, Any]) -> dict[str, str]:
        """In rising priority: the reader's values, the capture's, and those for input `name`.

        An empty value of the capture overrides nothing.
        """
        merged = dict(self.meta)
        merged.update((key, str(value)) for key, value in reader_meta.items())
        stated_meta = {key: value for key, value in self.meta.items() if value}
        merged.update(stated_meta)
        for key, value in stated_meta.items():
            if key.startswith(f"{name}."):
                merged[key.removeprefix(f"{name}.")] = value
        return merged


def list_file_inputs(source: Source, readers: Mapping[str, Reader]) -> list[str]:
    """The names of the inputs that a file says it holds, or else none. May raise `Failure`."""
    if isinstance(source, np.ndarray):
        return []
    with wrap_reader_errors(str(source)):
        reader = _find_reader(source, readers)
        if not isinstance(reader, FileFormat) or reader.list_inputs is None:
            return []
        with _open_source(source) as stream:
            return list(load_function(reader.list_inputs)(stream))


def _find_distinct_keys(samples: list[Sample]) -> set[str]:
    """The metadata keys whose values differ between `samples`."""
    keys = {key for sample in samples for key in sample.meta}
    return {key for key in keys if len({str(sample.meta.get(key)) for sample in samples}) > 1}


def _convert_to_samples(data: ReaderResult) -> list[Sample]:
    if isinstance(data, Sample):
        return [data]
    if isinstance(data, list) and data and isinstance(data[0], Sample):
        return data
    return [Sample(np.asarray(data))]


def _is_image_array(array: Array) -> bool:
    if isinstance(array, PixelArray):
        return True
    if not has_image_shape(array) or min(array.shape[:2]) < MIN_IMAGE_ARRAY_SIDE_PIXELS:
        return False
    if array.dtype.kind == "f":
        return not (array < 0).any()
    return array.dtype.kind == "u" and array.itemsize <= 2


def _open_source(source: Path | FileBytes) -> BinaryIO:
    return source.open("rb") if isinstance(source, Path) else BytesIO(source.content)


def _find_reader(source: Path | FileBytes, readers: Mapping[str, Reader]) -> Reader | None:
    suffix = source.suffix.lower()
    if suffix in readers:
        return readers[suffix]
    with _open_source(source) as stream:
        return detect_reader(readers, stream)


def _read_source(
    source: Source, readers: Mapping[str, Reader], input_name: str, meta: Mapping[str, str]
) -> ReaderResult:
    if isinstance(source, np.ndarray):
        return np.array(source, order="C")
    reader = _find_reader(source, readers)
    if reader is None:
        return _decode_source(source)
    if isinstance(reader, FileFormat):
        with wrap_reader_errors(str(source)), _open_source(source) as stream:
            return load_function(reader.read)(stream, input_name, meta)
    if isinstance(source, Path):
        return reader(source)
    return read_content(reader, source.content, source.name)


def _decode_source(source: Path | FileBytes) -> ReaderResult:
    try:
        with _open_source(source) as stream:
            return decode_image(stream, str(source))
    except UnknownImageFormatError as error:
        if isinstance(source, Path):
            raise
        raise Failure(error.reason, f"{error.detail}. {SUFFIX_HINT}") from error
