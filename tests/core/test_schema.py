"""The JSON Schema of registry files."""

from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from multibio import Registry
from multibio.graphs.document import parse_setting, read_document

ROOT = Path(__file__).parents[2]
VALID_REGISTRY = """\
graphs:
  mine:
    inputs: [visible]
    nodes:
      light: {graph: visible-texture, from: {visible: visible}, with: {light.gamma: 1}}
      score: {matcher: lbp, from: light, with: {radius: 1, regions: [7, 7]}}
    output: score
"""


@pytest.fixture(scope="module")
def validator():
    schema = Registry(plugins=[ROOT / "examples/correlation.py"]).schema()
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_accepts_valid_registries(validator):
    validator.validate(parse_setting(VALID_REGISTRY))
    for file in ("registry.yaml", "examples/correlation.yaml"):
        validator.validate(read_document(ROOT / file))


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("radius", "raduis"),
        ("radius: 1", "radius: 0"),
        ("radius: 1", "side: 32"),
        ("[7, 7]", "[7]"),
        ("lbp", "lpb"),
        ("matcher", "macher"),
        ("matcher", "normalizer"),
        ("matcher: lbp", "matcher: lbp, graph: lbp"),
        ("from: light, ", ""),
        ("from: light", "from: {image: light}"),
        ("output", "outputs"),
    ],
)
def test_rejects_invalid_registries(validator, old_text, new_text):
    assert not validator.is_valid(parse_setting(VALID_REGISTRY.replace(old_text, new_text)))
