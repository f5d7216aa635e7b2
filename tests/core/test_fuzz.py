"""Arbitrary registries, settings and file patterns give a result or a `MultibioError`."""

import json
import os
from contextlib import suppress

import pytest
from hypothesis import given, settings, strategies as st

from multibio import GraphError, InputError, Registry, build_manifest
from multibio.graphs.document import parse_setting, read_document

VALID_REGISTRY = """\
graphs:
  part:
    summary: Texture
    inputs: [image]
    nodes:
      light: &light {preprocessor: illumination, from: image, with: {gamma: 0.5}}
      again: {<<: *light, from: light}
    output: again
  mine:
    inputs: [visible]
    nodes:
      texture: {graph: part, from: {image: visible}, with: {light.outer: 3}}
      score: {matcher: lbp, from: texture.light, with: {regions: [3, 4]}}
      other: {matcher: lbp, from: texture}
      both: {belief_fuser: dsm, from: [score, other]}
    output: both
"""
FRAGMENTS = st.sampled_from(
    [
        *"[]{}:,-?&*!|>'\"#%@`~=. \t\n\r\0\x85\ufeffé",
        *("<<", "<<: ", "*light", "&light ", "---\n", "!!set ", "!!int ", "!!str ", "! ", "null"),
        *("1e999", "-.inf", "0x_", "1_", "1:30", "2027-13-45", "9" * 400, "true", "mine", "from"),
        *('"\\ud800"', '"\\UFFFFFFFF"', "%YAML 9.9\n"),
    ]
)
NAMES = st.sampled_from(
    [
        *("graph", "matcher", "preprocessor", "from", "with", "inputs", "nodes", "output", "self"),
        *("summary", "part", "mine", "lbp", "visible", "score", "texture", "texture.light", ""),
        *("regions", "gamma", "light.gamma", "light.preprocessor", ".", "both"),
    ]
)
VALUES = st.recursive(
    NAMES | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def registry_path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "mine.yaml"


@pytest.fixture(scope="module")
def valid_registry(registry_path):
    registry_path.write_text(VALID_REGISTRY)
    return Registry([registry_path])


@pytest.fixture(scope="module")
def valid_document(registry_path):
    registry_path.write_text(VALID_REGISTRY)
    return json.dumps(read_document(registry_path))


def assert_valid_graph_or_named_error(registry_path):
    try:
        graph = Registry([registry_path]).graph("mine")
    except GraphError as error:
        message = str(error)
    else:
        message = None
        assert graph.nodes[-1].spec_hash == graph.output.spec_hash
        assert graph.output.modalities <= set(graph.inputs)
    assert message is None or "mine.yaml" in message or "no graph is named 'mine'" in message


@settings(max_examples=100)
@given(
    st.lists(
        st.tuples(st.integers(0, len(VALID_REGISTRY)), st.integers(0, 4), FRAGMENTS), max_size=2
    )
)
def test_edited_registry_text_loads_or_raises_graph_error(registry_path, edits):
    text = VALID_REGISTRY
    for offset, length, fragment in edits:
        text = text[:offset] + fragment + text[offset + length :]
    registry_path.write_bytes(text.encode())
    assert_valid_graph_or_named_error(registry_path)


@settings(max_examples=100)
@given(st.data())
def test_edited_registry_structure_loads_or_raises_graph_error(registry_path, valid_document, data):
    document = section = json.loads(valid_document)
    key = "graphs"
    for _ in range(data.draw(st.integers(1, 5))):
        if isinstance(section[key], dict):
            section = section[key]
            key = data.draw(st.sampled_from(list(section)))
    section[data.draw(st.just(key) | NAMES)] = data.draw(VALUES)
    registry_path.write_text(json.dumps(document))
    assert_valid_graph_or_named_error(registry_path)


@settings(max_examples=200)
@given(st.sampled_from(["light", "score", "both"]), NAMES, st.lists(FRAGMENTS, max_size=5))
def test_arbitrary_setting_applies_or_raises_graph_error(
    valid_registry, node, parameter, fragments
):
    with suppress(GraphError):
        value = parse_setting("".join(fragments))
        assert valid_registry.graph("mine", {f"{node}.{parameter}": value}).output.name == "both"


@pytest.mark.parametrize(
    ("text", "value"),
    [("010", 10), ("1e-3", 0.001), ("no", "no"), ("1:30", "1:30"), ("2027-01-04", "2027-01-04")],
)
def test_setting_is_parsed_as_yaml_1_2(text, value):
    assert parse_setting(text) == value


@pytest.mark.parametrize(
    "content",
    [
        VALID_REGISTRY.encode("utf-16"),
        VALID_REGISTRY.replace("\n", "\r\n").encode("utf-8-sig"),
        VALID_REGISTRY.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        f"---\n{VALID_REGISTRY}...\n".encode(),
    ],
    ids=["utf-16", "windows", "pasted", "markers"],
)
def test_reads_registry_encodings_and_markers(registry_path, valid_registry, content):
    registry_path.write_bytes(content)
    assert (
        Registry([registry_path]).graph("mine").output.spec_hash
        == valid_registry.graph("mine").output.spec_hash
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (VALID_REGISTRY.replace("Texture", "Café").encode("cp1252"), "save it as UTF-8"),
        (VALID_REGISTRY.replace("  ", "\t").encode(), "a tab; use spaces"),
        (f"```yaml\n{VALID_REGISTRY}```".encode(), "in '```yaml'"),
        (f"{VALID_REGISTRY}---\n{VALID_REGISTRY}".encode(), "a single document"),
        (VALID_REGISTRY.replace("Texture", "{a: b}").encode(), "'summary' must be text"),
        (VALID_REGISTRY.replace("[visible]", "[visible, visible]").encode(), "inputs must differ"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rejects_malformed_registry_with_cause(registry_path, content, cause):
    registry_path.write_bytes(content)
    with pytest.raises(GraphError, match=rf"mine\.yaml.*{cause}"):
        Registry([registry_path]).graph("mine")


@pytest.fixture(scope="module")
def photo_directory(tmp_path_factory):
    """Deep enough that a pattern with `..` stays among these files."""
    root = tmp_path_factory.mktemp("photos").joinpath(*"0123456")
    for name in ("a/1_x.png", "a/2_x.png", "b/[1]_x.png", "顔/a/1.png", "a_1.png", "a?.png"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


PATTERN_PARTS = st.lists(
    st.sampled_from(
        [
            *"/\\*?[]{}_.a(\0",
            *("**/", "**", "..", "*.png", "{subject}", "{n}", "{1}", "{é}", "{split}", "x" * 300),
        ]
    ),
    max_size=3,
).map("".join)


@settings(max_examples=150)
@given(PATTERN_PARTS, PATTERN_PARTS, st.sampled_from(["/*", "_*", "/{n}_*", ""]))
def test_arbitrary_pattern_matches_or_raises_input_error(photo_directory, before, after, ending):
    with suppress(InputError):
        pattern = f"./{before}{{subject}}{after}{ending}"
        table = build_manifest({"visible": pattern}, photo_directory).table
        for subject, name in table.select("subject", "visible").rows():
            assert subject in name
            assert (photo_directory / name).is_file()


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{subject}*.png", "where the subject starts and ends"),
        ("{subject}{sample}.png", "where the subject starts and ends"),
        ("{subject}/**.png", "whole path component"),
        ("{subject}" + "_*" * 20, "limit of 16"),
    ],
)
def test_rejects_ambiguous_pattern(photo_directory, pattern, cause):
    with pytest.raises(InputError, match=cause):
        build_manifest({"visible": pattern}, photo_directory)


def test_rejects_non_utf8_file_name(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.png")).touch()
    with pytest.raises(InputError, match="is not UTF-8"):
        build_manifest({"visible": "{subject}.png"}, tmp_path)
