"""Identity documents: image records of ISO/IEC 19794, and a passport's biometric data groups."""

import re
from typing import BinaryIO

from multibio import FileFormat, hookimpl

HEADER_BYTES = 16
INPUT_BY_IDENTIFIER = {b"FAC\0": "visible", b"FIR\0": "fingerprint", b"IIR\0": "iris"}
INPUT_BY_DATA_GROUP_TAG = {b"\x75": "visible", b"\x63": "fingerprint", b"\x76": "iris"}
"""DG2, DG3 and DG4 of ICAO Doc 9303."""
DATA_GROUP_HEADER = re.compile(rb"(?s).(?:[\0-\x7f]|\x81.|\x82..|\x83...|\x84....)\x7f\x61")
"""A tag, a BER length, and the tag of a group of biometric templates."""


def list_record_inputs(stream: BinaryIO) -> list[str]:
    """The input that an image record or a data group serves, or none for any other file."""
    header = stream.read(HEADER_BYTES)
    if header[:4] in INPUT_BY_IDENTIFIER:
        return [INPUT_BY_IDENTIFIER[header[:4]]]
    if header[:1] in INPUT_BY_DATA_GROUP_TAG and DATA_GROUP_HEADER.match(header):
        return [INPUT_BY_DATA_GROUP_TAG[header[:1]]]
    return []


def is_image_record(stream: BinaryIO) -> bool:
    return bool(list_record_inputs(stream))


def is_nist_transaction(stream: BinaryIO) -> bool:
    """Whether a file starts with the first field of an ANSI/NIST-ITL Type-1 record."""
    return stream.read(HEADER_BYTES).startswith((b"1.001:", b"1.01:"))


def reject_nist_transaction(*_: object) -> None:
    raise ValueError(
        "ANSI/NIST-ITL transaction files are not supported; extract their images first, as with "
        "an2ktool of NIST's NBIS"
    )


@hookimpl
def multibio_readers() -> dict[str, FileFormat]:
    return {
        "iso-19794-image": FileFormat(
            is_image_record,
            "multibio_documents.reader:read_image_record",
            multi_sample=True,
            list_inputs=list_record_inputs,
        ),
        "ansi-nist-itl": FileFormat(is_nist_transaction, reject_nist_transaction),
    }
