"""ISO 19794 image records and passports' data groups, built here from the standards' layouts."""

import io
import struct
from contextlib import suppress

import _wsq
import cv2
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image

import multibio
from multibio import Failure, read_image
from multibio.datasets.captures import Capture, FileBytes
from multibio.engine.readers import load_readers
from multibio_fingerprint.records import parse_record
from multibio_synthetic.fingers import generate_finger, render_fingerprint

CATALOG = multibio.Registry().catalog
HEIGHT, WIDTH = 12, 10
IMAGES = list(np.random.default_rng(0).integers(256, size=(2, HEIGHT, WIDTH), dtype=np.uint8))
RAW, PACKED, WSQ, PNG = 0, 1, 2, 6
PIXELS_PER_INCH, PIXELS_PER_CM = 1, 2


def encode_image(pixels, image_format="PNG", **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, image_format, **options)
    return stream.getvalue()


def pack(fields, *values):
    return struct.pack(">" + fields, *values)


def prefix_length(content, preceding_bytes=0):
    """Prepend a 4-byte length, which counts itself and `preceding_bytes` too."""
    return pack("I", preceding_bytes + 4 + len(content)) + content


def build_record_2011(signature, header, bodies, extended_data=b""):
    # The time, the device's technology, vendor and type, and two quality blocks.
    common = pack("H5BH", 2020, 1, 2, 3, 4, 5, 6) + pack("BHH", 1, 2, 3) + b"\2" + b"\x50qual" * 2
    representations = b"".join(prefix_length(common + body + extended_data) for body in bodies)
    return signature + prefix_length(pack("H", len(bodies)) + header + representations, 8)


def build_fingers_2005(contents, positions=(2, 9), compression=PNG, product_id=b"", **options):
    unit, x_rate, y_rate = options.get("resolution", (PIXELS_PER_INCH, 500, 500))
    height, width = options.get("shape", (HEIGHT, WIDTH))
    body = product_id + pack("HHBB", 7, 31, len(set(positions[: len(contents)])), unit)
    body += pack("4HBBH", 1000, 1000, x_rate, y_rate, options.get("bit_depth", 8), compression, 0)
    for content, position in zip(contents, positions, strict=False):
        body += prefix_length(pack("5BHHB", position, 1, 1, 80, 0, width, height, 0) + content)
    return b"FIR\x00010\x00" + (14 + len(body)).to_bytes(6) + body


def build_fingers_2011(contents, is_certified=True):
    bodies = []
    for content, position in zip(contents, (2, 9), strict=False):
        body = b"\1\1\1\2" if is_certified else b""
        body += pack("3B4H", position, 0, PIXELS_PER_CM, 394, 394, 197, 197)
        bodies.append(body + pack("3BHHI", 8, PNG, 0, WIDTH, HEIGHT, len(content)) + content)
    return build_record_2011(b"FIR\x00020\x00", bytes([is_certified, 2]), bodies, b"\0\3\0\6hi")


def build_faces_2005(contents):
    header = pack("H3B3sH3s3s", 2, 1, 2, 3, b"msk", 1, b"ypr", b"unc") + b"landmark" * 2
    header += pack("BBHHBBHH", 1, 1, WIDTH, HEIGHT, 1, 2, 0, 0)
    blocks = b"".join(prefix_length(header + content) for content in contents)
    return b"FAC\x00010\x00" + prefix_length(pack("H", len(contents)) + blocks, 8)


def build_faces_2011(contents):
    header = pack("H4B3sH3s3s", 1, 1, 2, 3, 170, b"msk", 1, b"ypr", b"unc") + b"landmark"
    header += pack("BBHHBHBB", 1, 3, WIDTH, HEIGHT, 0, 0, 0, 1)
    bodies = [header + pack("I", len(content)) + content for content in contents]
    return build_record_2011(b"FAC\x00030\x00", pack("BH", 0, 0), bodies)


def build_irises_2005(contents, image_format=14, properties=0b0101, is_polar=False):
    body = pack("HBHHH", 1, len(contents), 45, properties, 190)
    body += pack("3HBB16s", image_format, WIDTH, HEIGHT, 8, is_polar, b"device")
    for eye, content in enumerate(contents, 1):
        body += pack("BH", eye, 1) + pack("HBHHI", 1, 80, 0xFFFF, 0xFFFF, len(content)) + content
    return b"IIR\x00010\x00" + prefix_length(body, 8)


def build_irises_2011(contents, image_format=14, properties=0b0101):
    bodies = [
        pack("H4BHHB", eye, eye, 1, image_format, properties, WIDTH, HEIGHT, 8)
        + pack("9HI", *range(9), len(content))
        + content
        for eye, content in enumerate(contents, 1)
    ]
    return build_record_2011(b"IIR\x00020\x00", b"\0\2", bodies)


def build_element(tag, value):
    length = len(value).to_bytes(max(1, (len(value).bit_length() + 7) // 8))
    prefix = bytes([0x80 + len(length)]) if len(value) > 127 else b""
    return bytes.fromhex(tag) + prefix + length + value


def build_data_group(tag, records, block_tag="5f2e"):
    header = build_element("a1", bytes.fromhex("8101028702010188020008"))
    group = build_element("02", bytes([len(records)]))
    for record in records:
        group += build_element("7f60", header + build_element(block_tag, record))
    return build_element(tag, build_element("7f61", group))


FINGER_META = [{"position": name, "dpi": "500"} for name in ("right-index", "left-ring")]
EYE_META = [{"position": "right"}, {"position": "left"}]
FORMATS = {
    "finger 2005": (build_fingers_2005, FINGER_META),
    "ANSI 381": (lambda files: build_fingers_2005(files, product_id=b"\1\3\0\0"), FINGER_META),
    "finger 2011": (build_fingers_2011, FINGER_META),
    "uncertified finger 2011": (lambda files: build_fingers_2011(files, False), FINGER_META),
    "face 2005": (build_faces_2005, [{}, {}]),
    "face 2011": (build_faces_2011, [{}, {}]),
    "iris 2005": (build_irises_2005, EYE_META),
    "iris 2011": (build_irises_2011, EYE_META),
    "DG2": (
        lambda files: build_data_group("75", [build_faces_2005([file]) for file in files]),
        [{}, {}],
    ),
    "DG3": (lambda files: build_data_group("63", [build_fingers_2005(files)]), FINGER_META),
    "DG4": (lambda files: build_data_group("76", [build_irises_2005(files)]), EYE_META),
}
PNG_FILES = [encode_image(pixels) for pixels in IMAGES]
RECORDS = {name: build(PNG_FILES) for name, (build, _) in FORMATS.items()}


def read_samples(content):
    capture = Capture({"input": FileBytes(content, "a.bin")})
    return capture.read_all("input", load_readers([capture], CATALOG))


@pytest.mark.parametrize("name", FORMATS)
def test_reads_every_image_with_its_position_and_resolution(name):
    samples = read_samples(RECORDS[name])
    assert [sample.meta for sample in samples] == FORMATS[name][1]
    np.testing.assert_array_equal([sample.data for sample in samples], IMAGES, strict=True)


def test_reads_real_records(data):
    face_record = (data / "containers/face01.iso2005").read_bytes()
    expected_face = np.asarray(Image.open(io.BytesIO(face_record[face_record.find(b"\xff\xd8") :])))
    for content in (face_record, build_data_group("75", [face_record]) + bytes(9)):
        np.testing.assert_array_equal(read_image(content), expected_face)
    (iris,) = read_samples((data / "containers/iris01.iso2011").read_bytes())
    assert (iris.data.shape, iris.meta) == ((47, 76, 3), {"position": "left"})
    with pytest.raises(Failure, match="ANSI/NIST-ITL transaction files are not supported"):
        read_image(data / "containers/type4-slaps.an2k")


@pytest.mark.parametrize(
    "content",
    [
        encode_image(IMAGES[0], "JPEG", quality=100),
        encode_image(IMAGES[0], "JPEG2000"),
        encode_image(IMAGES[0], "JPEG2000", no_jp2=True),
    ],
    ids=["JPEG", "JP2", "codestream"],
)
def test_passport_portrait_may_be_jpeg_or_jpeg_2000(content):
    pixels = read_image(build_data_group("75", [build_faces_2005([content])]))
    np.testing.assert_allclose(pixels, IMAGES[0], atol=2)


def test_finger_image_may_be_wsq():
    pixels = cv2.resize(IMAGES[0], (160, 200))
    content = _wsq.compress(pixels.tobytes(), 200, 160, 12)
    record = build_fingers_2005([content], compression=WSQ, shape=pixels.shape)
    np.testing.assert_array_equal(read_image(record), read_image(content))


@given(st.integers(1, 16), st.booleans())
def test_reads_uncompressed_fingers_of_any_depth(bit_depth, is_packed):
    values = np.random.default_rng(bit_depth).integers(1 << bit_depth, size=(5, 3))
    stored_bits = bit_depth if is_packed else 8 if bit_depth <= 8 else 16
    bits = "".join(f"{value:0{stored_bits}b}" for value in values.flat)
    bits += "0" * (-len(bits) % 8)
    content = int(bits, 2).to_bytes(len(bits) // 8)
    options = {"compression": int(is_packed), "bit_depth": bit_depth, "shape": values.shape}
    np.testing.assert_array_equal(read_image(build_fingers_2005([content], **options)), values)


@pytest.mark.parametrize("build", [build_irises_2005, build_irises_2011])
def test_reads_uncompressed_and_mirrored_irises(build):
    grey, rgb = IMAGES[0], np.dstack([*IMAGES, IMAGES[0]])
    np.testing.assert_array_equal(read_image(build([grey.tobytes()], 2, 0b0110)), grey[:, ::-1])
    np.testing.assert_array_equal(read_image(build([rgb.tobytes()], 4, 0b1000)), rgb[::-1])


def test_leaves_out_unknown_positions_and_resolutions():
    record = build_fingers_2005(PNG_FILES, (0, 13), resolution=(PIXELS_PER_INCH, 0, 0))
    assert [sample.meta for sample in read_samples(record)] == [{}, {}]


def test_reads_several_views_of_one_finger_and_makes_pixels_square():
    record = build_fingers_2005(PNG_FILES, (2, 2), resolution=(PIXELS_PER_INCH, 500, 250))
    samples = read_samples(record)
    assert [(sample.data.shape, sample.meta) for sample in samples] == [
        ((2 * HEIGHT, WIDTH), FINGER_META[0])
    ] * 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"1.001:191\x1d1.002:0400", "ANSI/NIST-ITL"),
        (b"FAC\x00040\x00" + bytes(99), "of 2005 and 2011, are supported"),
        (build_faces_2005([]), "holds no image"),
        (build_faces_2005(PNG_FILES * 17), "limit of 32 images"),
        (build_faces_2005([RECORDS["face 2005"]]), "not JPEG, JPEG 2000, PNG or WSQ"),
        (build_faces_2005([PNG_FILES[0][:80]]), "truncated"),
        (build_irises_2005(PNG_FILES, is_polar=True), "polar images"),
        (build_fingers_2005([bytes(119)], compression=RAW), "119 bytes are not .* 10x12"),
        (build_fingers_2005([b"a"], compression=RAW, shape=(20000, 20000)), "120 megapixels"),
        (build_data_group("75", [build_element("a1", b"\x65\0")], "7f2e"), "ISO/IEC 39794"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rejects_unsupported_record_with_name_and_cause(content, cause):
    with pytest.raises(Failure, match=rf"a\.bin: .*{cause}"):
        read_samples(content)


def test_limits_the_pixels_of_all_images_together(monkeypatch):
    monkeypatch.setattr("multibio_documents.reader.MAX_PIXEL_COUNT", 2 * HEIGHT * WIDTH - 1)
    with pytest.raises(Failure, match="megapixels in all"):
        read_samples(RECORDS["face 2005"])


@pytest.mark.parametrize("name", FORMATS)
def test_every_truncation_is_reported(name):
    for length in range(8, len(RECORDS[name])):
        with pytest.raises(Failure, match="damaged or truncated"):
            read_samples(RECORDS[name][:length])


@settings(max_examples=200)
@given(
    st.sampled_from(sorted(RECORDS)),
    st.lists(st.tuples(st.integers(0, 110), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_corrupt_header_gives_images_or_a_failure(name, edits):
    content = bytearray(RECORDS[name])
    for offset, value in edits:
        content[offset] = value
    with suppress(Failure):
        for sample in read_samples(bytes(content)):
            assert sample.data.dtype in (np.uint8, np.uint16)
            assert sample.data.shape[2:] in ((), (3,))


def test_finger_record_scores_as_its_image_and_converts_to_minutiae():
    rng = np.random.default_rng(0)
    finger = generate_finger(rng)
    prints = [render_fingerprint(finger, rng) for _ in range(2)]
    options = {"compression": RAW, "shape": prints[0].shape}
    records = [build_fingers_2005([pixels.tobytes()], **options) for pixels in prints]
    model = multibio.Model.load("fingerprint")
    assert model.verify(*records).score == model.verify(*prints, {"dpi": 500}).score

    two_fingers = build_fingers_2005([pixels.tobytes() for pixels in prints], **options)
    minutiae_record = parse_record(multibio.convert(two_fingers, "iso-19794-2"))
    assert minutiae_record.pixels_per_cm == (197, 197)
    assert [view.finger_position for view in minutiae_record.views] == [2, 9]


def test_unnamed_record_serves_the_input_of_its_modality():
    model = multibio.Model.load("multimodal-deep")
    names = ["DG2", "face 2011", "finger 2005", "DG4"]
    expected = [["visible"], ["visible"], ["fingerprint"], ["iris"]]
    assert [model.find_inputs(RECORDS[name]) for name in names] == expected
