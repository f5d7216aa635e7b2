"""Input above a limit is rejected, and input within it is processed, in bounded memory and time."""

import json
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from multibio import Registry, evaluate
from multibio.graphs import limits
from multibio.toolkit.images import resize, scaling
from multibio_synthetic.faces import generate_face, render_face

pytest.importorskip("resource")

LIMITED_SCRIPT = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({megabytes} << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, ({seconds},) * 2)
import multibio
{setup}
def run_call(text):
    try:
        return {call}
    except multibio.MultibioError as error:
        return str(error)
print(json.dumps([run_call(text) for text in sys.argv[1:]]))
"""


def run_with_resource_limits(call, arguments, setup="", megabytes=500, seconds=15):
    """Evaluate `call` with each argument as `text`, in one process with memory and CPU limits.

    Return each result, or the message of its `MultibioError`.
    """
    program = LIMITED_SCRIPT.format(call=call, setup=setup, megabytes=megabytes, seconds=seconds)
    thread_limits = {
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "OPENCV_FOR_THREADS_NUM": "1",
    }
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=os.environ | thread_limits))


def build_graph(nodes, output="n0"):
    return {"inputs": ["image"], "nodes": nodes, "output": output}


def build_chain(length, is_reversed=False):
    """Return a registry whose graph g0 has `length` preprocessors in series."""
    sources = [f"n{index}" for index in range(1, length)] + ["image"]
    nodes = [
        (f"n{index}", {"preprocessor": "illumination", "from": source})
        for index, source in enumerate(sources)
    ]
    if is_reversed:
        nodes.reverse()
    return json.dumps({"graphs": {"g0": build_graph(dict(nodes))}})


def build_nested_graphs(levels, copies):
    """Return a registry of `levels` graphs, each with `copies` instances of the next."""
    graphs = {}
    for level in range(levels - 1):
        nodes = {f"n{index}": {"graph": f"g{level + 1}"} for index in range(copies)}
        graphs[f"g{level}"] = build_graph(nodes)
    graphs[f"g{levels - 1}"] = build_graph(
        {"n0": {"preprocessor": "illumination", "from": "image"}}
    )
    return json.dumps({"graphs": graphs})


def build_alias_expansion(container_format, levels, copies):
    """Return YAML in which each anchor contains `copies` aliases of the previous anchor."""
    items = [
        f"&a{level + 1} " + container_format % ", ".join([f"*a{level}"] * copies)
        for level in range(levels)
    ]
    return f"[&a0 {{x: 1}}, {', '.join(items)}]"


LIMIT_BY_YAML_VALUE = {
    build_alias_expansion("[%s]", 12, 9): "50,000 keys and values",
    build_alias_expansion("{<<: [%s]}", 12, 9): "50,000 keys and values",
    build_alias_expansion("[%s]", 900, 1): "32 levels",
    "[" * 50_000: "32 levels",
    "{a: " * 5000: "32 levels",
    "9" * 50_000: "4,000 characters",
}
LIMIT_BY_REGISTRY = {
    **{f"graphs: {text}": limit for text, limit in LIMIT_BY_YAML_VALUE.items()},
    "#" * 2_000_000: "1,000,000 bytes",
    "- 1\n" * 60_000: "50,000 keys and values",
    json.dumps({"graphs": {f"g{index}": {} for index in range(1001)}}): "1,000 graphs",
    json.dumps({"graphs": {"g0": {"inputs": list(map(str, range(101)))}}}): "100 names",
    build_nested_graphs(15, 9): "500 nodes",
    build_nested_graphs(400, 1): "16 graphs inside",
    build_chain(1000): "64 nodes that follow",
    build_chain(1000, is_reversed=True): "64 nodes that follow",
}


def test_rejects_registry_above_a_limit(tmp_path):
    files = [tmp_path / f"{number}.yaml" for number in range(len(LIMIT_BY_REGISTRY))]
    for file, text in zip(files, LIMIT_BY_REGISTRY, strict=True):
        file.write_text(text)
    messages = run_with_resource_limits("multibio.Registry([text]).graph('g0').name", files)
    for file, limit, message in zip(files, LIMIT_BY_REGISTRY.values(), messages, strict=True):
        assert message.startswith(str(file))
        assert f"past the limit of {limit}" in message


def test_rejects_setting_above_a_limit():
    setup = "from multibio.graphs.document import parse_setting"
    *messages, cycle_message = run_with_resource_limits(
        "parse_setting(text)", [*LIMIT_BY_YAML_VALUE, "&a [*a]"], setup
    )
    for limit, message in zip(LIMIT_BY_YAML_VALUE.values(), messages, strict=True):
        assert f"past the limit of {limit}" in message
        assert len(message) < 200
    assert "inside its own anchor" in cycle_message


@pytest.mark.parametrize(
    ("text", "node_count"),
    [
        (build_chain(limits.PATH_LENGTH.maximum), 65),
        (build_nested_graphs(limits.SUBGRAPH_DEPTH.maximum, 1), 2),
    ],
    ids=["chain", "nested"],
)
def test_builds_graph_at_a_limit(tmp_path, text, node_count):
    (tmp_path / "g.yaml").write_text(text)
    assert len(Registry([tmp_path / "g.yaml"]).graph("g0").nodes) == node_count


@pytest.mark.usefixtures("without_guards")
def test_evaluates_the_longest_allowed_chain(tmp_path, synthetic_manifest):
    document = json.loads(
        build_chain(limits.PATH_LENGTH.maximum - 1).replace('"image"', '"visible"')
    )
    document["graphs"]["g0"]["nodes"]["score"] = {"matcher": "lbp", "from": "n0"}
    document["graphs"]["g0"]["output"] = "score"
    (tmp_path / "g.yaml").write_text(json.dumps(document))
    result = evaluate(["g0"], synthetic_manifest, registry=Registry([tmp_path / "g.yaml"]))
    assert np.isfinite(result.scores["g0"].to_numpy()).all()


def build_png_header(width, height, bits):
    """Return the start of an RGB file."""
    header = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + struct.pack(">IIBBxxx", width, height, bits, 2), b"IDAT"):
        data_length = len(chunk) - len(b"IHDR")
        header += struct.pack(">I", data_length) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return header


def build_tiff_header(width, height, bits):
    value_by_tag = {256: width, 257: height, 258: bits}
    tags = (struct.pack("<HHII", tag, 4, 1, value) for tag, value in value_by_tag.items())
    return b"II*\0\x08\0\0\0\x03\0" + b"".join(tags) + bytes(4)


def build_pgm_header(width, height, bits):
    return b"P5 %d %d %d\n" % (width, height, 2**bits - 1)


def test_rejects_image_above_the_pixel_limit(tmp_path):
    files = []
    for build_header in (build_png_header, build_tiff_header, build_pgm_header):
        for size in [(11_000, 11_000, 8), (11_000, 11_000, 16), (60_000, 60_000, 8), (1, 10**8, 8)]:
            files.append(tmp_path / str(len(files)))
            files[-1].write_bytes(build_header(*size))
    for file, message in zip(
        files, run_with_resource_limits("multibio.read_image(text).shape", files), strict=True
    ):
        assert message.startswith(f"unreadable: {file}: ")
        assert "past the limit of 120 megapixels" in message


TRANSFORMS_SCRIPT = """
from multibio_face.thermal import ThermalFace
from multibio_face.visible import VisibleFace
def compute_transforms(visible, thermal):
    visible_face = VisibleFace().process(multibio.Sample(multibio.read_image(visible)))
    thermal_face = ThermalFace().process(multibio.Sample(multibio.read_image(thermal)))
    aligned = multibio.register(visible, thermal, "nmi")
    return [sample.notes["matrix"].tolist() for sample in (visible_face, thermal_face, aligned)]
"""


def test_fifty_megapixel_image_gives_the_transforms_of_a_small_one(tmp_path):
    rng = np.random.default_rng(1)
    visible, thermal = render_face(generate_face(rng), rng, 10, False)
    shapes = {"small": (700, 560), "large": (7910, 6328)}
    for name, shape in shapes.items():
        Image.fromarray(resize(visible, shape)).save(tmp_path / f"{name}.jpg", quality=95)
        Image.fromarray(resize(thermal, shape)).save(tmp_path / f"{name}.tif")
    small_transforms, large_transforms = run_with_resource_limits(
        "compute_transforms(text + '.jpg', text + '.tif')",
        [tmp_path / name for name in shapes],
        TRANSFORMS_SCRIPT,
        megabytes=1200,
        seconds=60,
    )
    downscaling, corners = scaling(shapes["large"], shapes["small"]), [[30, 70], [40, 90], [1, 1]]
    large_transforms = [
        downscaling[:2] @ np.vstack([matrix, [0, 0, 1]]) for matrix in large_transforms
    ]
    large_transforms[2] = large_transforms[2] @ np.linalg.inv(downscaling)
    np.testing.assert_allclose(
        np.array(large_transforms) @ corners, np.array(small_transforms) @ corners, atol=6
    )
