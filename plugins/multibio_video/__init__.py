"""Video files, which are read as lists of frames."""

from typing import BinaryIO

from multibio import FileFormat, hookimpl

HEADER_BYTES = 96
MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide")
STILL_IMAGE_BRANDS = {b"mif1", b"msf1", b"heic", b"heix", b"avif", b"avis", b"crx "}
"""HEIF, AVIF and Canon's raw files, which have the container of MP4."""
EBML_SIGNATURE = b"\x1a\x45\xdf\xa3"


def is_video(stream: BinaryIO) -> bool:
    """Whether a file is MP4, QuickTime, AVI, Matroska or WebM.

    FFmpeg chooses its demuxer by content, and those of playlists open other files and URLs. None
    of them can be chosen for a header that passes here: either the container's own probe gives it
    the maximum score, or it has a NUL at its start, which ends the text that their probes search.
    """
    header = stream.read(HEADER_BYTES)
    if header.startswith(b"\0") and header[4:8] in MP4_FIRST_BOXES:
        box = header[: int.from_bytes(header[:4])]
        return STILL_IMAGE_BRANDS.isdisjoint(box[i : i + 4] for i in range(8, len(box), 4))
    if header.startswith(EBML_SIGNATURE + b"\x01\0"):  # the EBML header's length takes 8 bytes
        return True
    if header.startswith(EBML_SIGNATURE) and header[4:5] >= b"\x80":  # it takes 1 byte
        length = header[4] & 0x7F
        fields = header[5 : 5 + length]
        return len(fields) == length and (b"matroska" in fields or b"webm" in fields)
    return header.startswith(b"RIFF") and header[8:12] == b"AVI "


@hookimpl
def multibio_readers() -> dict[str, FileFormat]:
    return {"video": FileFormat(is_video, "multibio_video.reader:read_video", multi_sample=True)}
