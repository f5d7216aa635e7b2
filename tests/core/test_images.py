"""Images as cameras and scanners save them. tifffile and OpenCV write what Pillow cannot."""

import base64
import io
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings, strategies as st
from PIL import ExifTags, Image

from multibio import Failure, InputError, Reason, Sample, read_image, register, write_image
from multibio.toolkit.images import grey
from multibio_face.illumination import Illumination
from multibio_face.thermal import ThermalFace
from multibio_face.visible import VisibleFace
from multibio_gabor.matcher import LogPolarGabor
from multibio_lbp.matchers import Lbp
from multibio_synthetic.faces import generate_face, render_face

ORIENTATION_TAG = int(ExifTags.Base.Orientation)


def encode_with_pillow(pixels, image_format, mode=None, **options):
    image = Image.fromarray(pixels)
    stream = io.BytesIO()
    image.convert(mode or image.mode).save(stream, image_format, **options)
    return stream.getvalue()


def encode_with_opencv(pixels, suffix):
    if pixels.ndim == 3:
        bgra_order = [2, 1, 0, 3]
        pixels = pixels[..., bgra_order[: pixels.shape[2]]]
    return cv2.imencode(suffix, pixels)[1].tobytes()


def encode_tiff(*pages, byteorder="<", bigtiff=False, **tags):
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream, byteorder=byteorder, bigtiff=bigtiff) as writer:
        for page in pages:
            default_tags = {"photometric": "rgb"} if page.ndim == 3 else {}
            writer.write(page, **default_tags | tags)
    return stream.getvalue()


def encode_with_shuffled_palette(pixels):
    palette = np.random.default_rng(0).permutation(256).astype(np.uint8)
    image = Image.fromarray(np.argsort(palette).astype(np.uint8)[pixels])
    image.putpalette(palette.repeat(3))
    stream = io.BytesIO()
    image.save(stream, "PNG", transparency=0)
    return stream.getvalue()


def encode_12_bit_pgm(pixels):
    height, width = pixels.shape
    return b"P5 %d %d 4095\n" % (width, height) + (16.0 * pixels).astype(">u2").tobytes()


def to_uint16(pixels):
    return pixels.astype(np.uint16) * 257


def to_rgb(pixels):
    return np.dstack([pixels] * 3)


def create_orientation_exif(orientation):
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = orientation
    return exif


GREY_ENCODERS = {
    "png": lambda pixels: encode_with_pillow(pixels, "PNG"),
    "bmp": lambda pixels: encode_with_pillow(pixels, "BMP"),
    "pgm": lambda pixels: encode_with_pillow(pixels, "PPM"),
    "gif": lambda pixels: encode_with_pillow(pixels, "GIF"),
    "tga": lambda pixels: encode_with_pillow(pixels, "TGA"),
    "jpeg 2000": lambda pixels: encode_with_pillow(pixels, "JPEG2000"),
    "webp": lambda pixels: encode_with_pillow(pixels, "WEBP", lossless=True),
    "lzw": lambda pixels: encode_with_pillow(pixels, "TIFF", compression="tiff_lzw"),
    "rgb": lambda pixels: encode_with_pillow(pixels, "PNG", "RGB"),
    "alpha": lambda pixels: encode_with_pillow(pixels, "PNG", "LA"),
    "rgba": lambda pixels: encode_with_pillow(pixels, "PNG", "RGBA"),
    "cmyk": lambda pixels: encode_with_pillow(pixels, "TIFF", "CMYK"),
    "palette": encode_with_shuffled_palette,
    "rotated": lambda pixels: encode_with_pillow(
        np.rot90(pixels), "PNG", exif=create_orientation_exif(6)
    ),
    "white is zero": lambda pixels: encode_tiff(~pixels, photometric="miniswhite"),
    "with a preview": lambda pixels: encode_tiff(pixels, pixels[::4, ::4]),
    "16-bit png": lambda pixels: encode_with_pillow(to_uint16(pixels), "PNG"),
    "16-bit pgm": lambda pixels: encode_with_opencv(to_uint16(pixels), ".pgm"),
    "16-bit lzw": lambda pixels: encode_with_pillow(
        to_uint16(pixels), "TIFF", compression="tiff_lzw"
    ),
    "16-bit jpeg 2000": lambda pixels: encode_with_pillow(to_uint16(pixels), "JPEG2000"),
    "16-bit white is zero": lambda pixels: encode_tiff(
        ~to_uint16(pixels), photometric="miniswhite"
    ),
    "big-endian": lambda pixels: encode_tiff(to_uint16(pixels), byteorder=">"),
    "bigtiff": lambda pixels: encode_tiff(
        to_uint16(pixels), bigtiff=True, tile=(32, 32), compression="zlib"
    ),
    "12 bits": lambda pixels: encode_with_pillow(16 * pixels.astype("u2"), "PNG"),
    "12-bit pgm": encode_12_bit_pgm,
    "8 bits in 48": lambda pixels: encode_with_opencv(to_rgb(pixels).astype("u2"), ".png"),
    "48-bit tiff": lambda pixels: encode_tiff(to_rgb(to_uint16(pixels))),
    "signed": lambda pixels: encode_tiff(64 * pixels.astype("i2"), byteorder=">"),
    "signed, with negatives": lambda pixels: encode_tiff(
        (to_uint16(pixels) - 32768.0).astype("i2")
    ),
    "signed bytes": lambda pixels: encode_tiff((pixels - 128.0).astype("i1")),
    "32 bits": lambda pixels: encode_tiff(pixels.astype("u4") << 24),
    "float": lambda pixels: encode_tiff(pixels / np.float32(255)),
    "float to 255": lambda pixels: encode_with_pillow(pixels.astype("f4"), "PPM"),
    "double": lambda pixels: encode_tiff(pixels / 255),
    "float rgb": lambda pixels: encode_tiff(to_rgb(pixels / np.float32(255))),
}
"""Lossless encoders of a grey uint8 image."""
UINT16_RGB_ENCODERS = {
    "png": lambda pixels: encode_with_opencv(pixels, ".png"),
    "png with alpha": lambda pixels: encode_with_opencv(
        np.dstack([pixels, pixels[..., 0] | 65535]), ".png"
    ),
    "ppm": lambda pixels: encode_with_opencv(pixels, ".ppm"),
    "tiff": lambda pixels: encode_tiff(pixels, byteorder=">"),
}
ORIENTATION_TRANSFORMS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}
"""For each EXIF orientation, the transform from the upright image to the stored pixels."""
NOISE = np.random.default_rng(0).integers(256, size=(48, 40), dtype=np.uint8)
UINT16_NOISE = np.random.default_rng(0).integers(29500, 30200, (48, 40, 3), dtype=np.uint16)


@pytest.fixture(scope="module")
def read_bytes(tmp_path_factory):
    """Reads content as a file with no suffix and with three writing systems in its name."""
    path = tmp_path_factory.mktemp("images") / "顔 وجه лицо"

    def write_and_read(content):
        path.write_bytes(content)
        return read_image(path)

    return write_and_read


@pytest.fixture(scope="module")
def frames():
    """A synthetic visible and thermal frame, as grey uint8."""
    rng = np.random.default_rng(1)
    pair = render_face(generate_face(rng), rng, 10, False)
    return [cv2.normalize(grey(frame), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U) for frame in pair]


def preprocess_frames(visible, thermal):
    """The samples that matchers get: each detector's crop, the normalized frame, the raw frame."""
    visible_face = Illumination().process(VisibleFace().process(Sample(visible)))
    thermal_face = ThermalFace().process(Sample(thermal))
    return visible_face, thermal_face, Illumination().process(Sample(visible)), Sample(visible)


def create_template(matcher, sample):
    return matcher.project(matcher.extract(sample))


@pytest.fixture(scope="module")
def expected_samples(frames):
    return preprocess_frames(*frames)


@pytest.fixture(scope="module")
def score_baselines(expected_samples):
    """Each matcher, with each expected sample's template and its scores with itself and noise."""
    baselines = []
    for matcher in (Lbp(weights="equal"), LogPolarGabor(keep=1, patches=(1, 1))):
        noise_template = create_template(matcher, Sample(to_rgb(NOISE).repeat(3, 0)))
        references = []
        for sample in expected_samples:
            template = create_template(matcher, sample)
            self_score = matcher.compare(template, template)
            references.append((template, self_score, matcher.compare(template, noise_template)))
        baselines.append((matcher, references))
    return baselines


@pytest.mark.parametrize("encoding", GREY_ENCODERS)
def test_lossless_encodings_give_the_same_faces_and_scores(
    read_bytes, frames, expected_samples, score_baselines, encoding
):
    if encoding == "32 bits" and cv2.__version__ < "5":
        pytest.skip("OpenCV 4 has no unsigned 32-bit type")
    samples = preprocess_frames(*(read_bytes(GREY_ENCODERS[encoding](frame)) for frame in frames))
    for sample, expected in zip(samples[:3], expected_samples[:3], strict=True):
        assert np.abs(sample.data - expected.data).mean() < 0.002
    for matcher, references in score_baselines:
        for sample, (template, self_score, noise_score) in zip(samples, references, strict=True):
            score = matcher.compare(template, create_template(matcher, sample))
            assert abs(score - self_score) < 0.05 * abs(noise_score - self_score)


@pytest.mark.parametrize(
    "encode",
    [
        lambda counts: encode_tiff(counts, byteorder=">"),
        lambda counts: encode_tiff(~counts, photometric="miniswhite"),
        lambda counts: encode_tiff(counts.astype("i2") - 30000),
        lambda counts: encode_tiff(counts / 100 - 273.15),
        lambda counts: encode_with_opencv(counts, ".pgm"),
        lambda counts: encode_with_opencv(to_rgb(counts), ".png"),
    ],
    ids=["big-endian", "white is zero", "signed", "celsius", "pgm", "as colour"],
)
def test_narrow_thermal_range_keeps_its_contrast(read_bytes, frames, expected_samples, encode):
    face = ThermalFace().process(
        Sample(read_bytes(encode(29500 + 3 * frames[1].astype(np.uint16))))
    )
    assert np.abs(face.data - expected_samples[1].data).mean() < 0.005


@pytest.mark.parametrize("encoding", UINT16_RGB_ENCODERS)
def test_rgb_keeps_16_bits_and_channel_order(read_bytes, encoding):
    np.testing.assert_array_equal(
        read_bytes(UINT16_RGB_ENCODERS[encoding](UINT16_NOISE)), UINT16_NOISE, strict=True
    )


@pytest.mark.parametrize(
    ("image_format", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("AVIF", "RGB")]
)
def test_lossy_rgb_decodes_within_tolerance(read_bytes, create_texture, image_format, mode):
    pixels = np.uint8(255 * np.dstack([create_texture(seed, blur=6) for seed in range(3)]))
    assert (
        np.abs(
            read_bytes(encode_with_pillow(pixels, image_format, mode, quality=95)) - 1.0 * pixels
        ).mean()
        < 3
    )


@pytest.mark.parametrize("orientation", ORIENTATION_TRANSFORMS)
def test_applies_exif_orientation(read_bytes, orientation):
    transform = ORIENTATION_TRANSFORMS[orientation]
    tiff_tags = [(ORIENTATION_TAG, "H", 1, orientation, True)]
    for pixels in (NOISE, UINT16_NOISE[..., 0], UINT16_NOISE):
        np.testing.assert_array_equal(
            read_bytes(encode_tiff(transform(pixels), extratags=tiff_tags)), pixels
        )
    for image_format in ("PNG", "JPEG"):
        content = encode_with_pillow(
            transform(NOISE), image_format, exif=create_orientation_exif(orientation), quality=100
        )
        np.testing.assert_allclose(read_bytes(content), NOISE, atol=2)
    exif = np.frombuffer(create_orientation_exif(orientation).tobytes()[6:], np.uint8)
    _, png_buffer = cv2.imencodeWithMetadata(
        ".png", transform(UINT16_NOISE)[..., ::-1], [cv2.IMAGE_METADATA_EXIF], [exif]
    )
    np.testing.assert_array_equal(read_bytes(png_buffer.tobytes()), UINT16_NOISE)


def test_reads_the_first_frame_of_an_mpo_file(read_bytes):
    content = encode_with_pillow(
        to_rgb(NOISE), "MPO", save_all=True, append_images=[Image.new("RGB", (40, 48))]
    )
    np.testing.assert_array_equal(
        read_bytes(content), read_bytes(encode_with_pillow(to_rgb(NOISE), "JPEG"))
    )


def encode_animation(image_format):
    return encode_with_pillow(
        NOISE, image_format, save_all=True, append_images=[Image.fromarray(~NOISE)]
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode_tiff(NOISE, ~NOISE), "several pages"),
        (encode_tiff(NOISE[::4, ::4], NOISE), "several pages"),
        (encode_tiff(NOISE, subfiletype=1), "only a preview"),
        *(
            (encode_animation(image_format), "several frames")
            for image_format in ("GIF", "PNG", "WEBP")
        ),
        (encode_tiff(UINT16_NOISE.transpose(2, 0, 1), planarconfig="separate"), "separate planes"),
        (
            encode_tiff(UINT16_NOISE[..., :2], photometric="minisblack", extrasamples=[2]),
            "grey with alpha",
        ),
        (encode_tiff(np.where(NOISE, NOISE, np.nan)), "not finite"),
        (encode_tiff(np.where(NOISE, NOISE, np.float32(-3e38))), "mark missing data"),
        (encode_tiff(UINT16_NOISE)[:5000], "damaged"),
        (encode_with_opencv(UINT16_NOISE, ".png")[:5000], "damaged"),
        (encode_with_pillow(NOISE, "EPS"), "not an image in a known format"),
        (b"", "the file is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rejects_ambiguous_or_corrupt_file_with_name_and_cause(read_bytes, content, cause):
    with pytest.raises(Failure, match=f"unreadable: .*лицо: .*{cause}"):
        read_bytes(content)


@pytest.mark.parametrize("encoding", UINT16_RGB_ENCODERS)
def test_registers_and_writes_16_bit_rgb(read_bytes, create_texture, tmp_path, encoding):
    pixels = np.uint16(4000 * np.dstack([create_texture(0, blur=3)] * 3))
    aligned = register(
        read_bytes(UINT16_RGB_ENCODERS[encoding](pixels)), create_texture(0, blur=3), "nmi"
    )
    write_image(tmp_path / "a.png", aligned.data)
    assert np.abs(grey(read_image(tmp_path / "a.png")) - create_texture(0, blur=3)).mean() < 0.01


def test_write_rejects_16_bit_pixels_for_an_8_bit_format(tmp_path):
    with pytest.raises(InputError, match="only 8 bits"):
        write_image(tmp_path / "a.webp", UINT16_NOISE[..., 0])


@settings(max_examples=150)
@given(
    st.sampled_from(
        [
            *GREY_ENCODERS.values(),
            lambda pixels: encode_with_pillow(pixels, "JPEG"),
            lambda pixels: encode_with_pillow(pixels, "AVIF"),
        ]
    ),
    st.lists(st.tuples(st.integers(0, 260), st.integers(0, 255)), max_size=4),
    st.none() | st.integers(0, 600),
)
def test_corrupt_file_gives_valid_pixels_or_a_failure(read_bytes, encode, edits, length):
    content = bytearray(encode(NOISE[:18, :16]))
    for index, value in edits:
        content[index % len(content)] = value
    try:
        pixels = read_bytes(content[:length])
    except Failure as failure:
        reason = failure.reason
    else:
        reason = None
        assert pixels.dtype in (np.uint8, np.uint16, np.float32)
        assert pixels.shape[2:] in ((), (3,))
        assert pixels.size
        assert np.isfinite(pixels).all()
    assert reason in (None, Reason.UNREADABLE)


def test_applies_heic_orientation():
    pixels = read_image(Path(__file__).parents[1] / "files/turned.heic")
    assert pixels.shape == (48, 32, 3)
    corners = pixels[[2, -3]][:, [2, -3]] > 100
    assert corners.astype(int).tolist() == [[[0, 0, 1], [1, 0, 1]], [[0, 0, 0], [1, 0, 0]]]


def test_reads_the_primary_image_of_a_heic_file(tmp_path):
    import pillow_heif

    container = pillow_heif.HeifFile()
    for level in (40, 200):
        container.add_from_pillow(Image.new("RGB", (64, 64), (level,) * 3))
    container.save(tmp_path / "spatial.heic", primary_index=1)
    assert read_image(tmp_path / "spatial.heic").mean() == pytest.approx(200, abs=3)


def test_reads_avif_with_the_generic_heif_brand(tmp_path):
    content = encode_with_pillow(NOISE[:18, :16], "AVIF")
    (tmp_path / "generic").write_bytes(content[:8] + b"mif1" + content[12:])
    assert read_image(tmp_path / "generic").shape[:2] == (18, 16)


def test_read_image_rejects_non_image_data_of_a_plugin_reader(tmp_path):
    # An ISO 19794-2 record with one finger view and no minutiae.
    record = b"FMR\0 20\0" + struct.pack(">IxxHHHHBx", 30, 300, 400, 197, 197, 1) + bytes(6)
    (tmp_path / "a.iso").write_bytes(record)
    with pytest.raises(Failure, match=r"a\.iso: not an image, but data of shape"):
        read_image(tmp_path / "a.iso")


@pytest.mark.parametrize(
    "encode",
    [
        lambda pixels: encode_with_pillow(np.dstack([0 * pixels, ~pixels]), "PNG"),
        lambda pixels: encode_with_pillow(np.dstack([to_rgb(0 * pixels), ~pixels]), "PNG"),
        lambda pixels: encode_with_pillow(np.dstack([to_rgb(pixels | 255), pixels]), "PNG"),
        lambda pixels: encode_with_opencv(
            to_uint16(np.dstack([to_rgb(0 * pixels), ~pixels])), ".png"
        ),
        lambda pixels: encode_with_pillow(
            np.dstack([to_rgb(np.where(pixels == 255, pixels, 20)), ~pixels]), "PNG"
        ),
    ],
    ids=["grey", "black", "white", "16 bits", "another colour where transparent"],
)
def test_reads_an_image_that_is_only_in_the_alpha_channel(read_bytes, encode):
    np.testing.assert_array_equal(read_bytes(encode(NOISE)), NOISE, strict=True)


def test_ignores_alpha_if_the_colours_vary(read_bytes):
    content = encode_with_pillow(np.dstack([NOISE, NOISE[::-1]]), "PNG")
    np.testing.assert_array_equal(read_bytes(content), NOISE)


@pytest.mark.parametrize(
    "template", [b"%s", b'"%s"\n', b"\xef\xbb\xbf%s", b"data:image/png;base64,%s"]
)
@pytest.mark.parametrize("encode", [base64.encodebytes, base64.urlsafe_b64encode])
def test_rejects_base64_by_name(read_bytes, template, encode):
    for content in (b"FMR\0 20\0" + NOISE.tobytes(), encode_with_pillow(NOISE, "JPEG")):
        with pytest.raises(Failure, match="looks like base64 text"):
            read_bytes(template % encode(content))
