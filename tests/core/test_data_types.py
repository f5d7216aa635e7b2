"""Declared data types, and the default guards that follow from them."""

import pytest

from multibio import GraphError, Registry

PLUGIN = """
from typing import ClassVar
from multibio import Matcher, Preprocessor, hookimpl

class Trim(Preprocessor):
    takes: ClassVar[str] = "audio"
    def process(self, image): return image

class Spectrogram(Trim):
    gives: ClassVar[str] = "image"

class Undeclared(Matcher):
    direction = "distance"
    def extract(self, image): return image.data
    def compare(self, reference, probe): return 0.0

class Speaker(Undeclared):
    takes: ClassVar[str] = "audio"

@hookimpl
def multibio_preprocessors(): return {"trim": Trim, "spectrogram": Spectrogram}
@hookimpl
def multibio_matchers(): return {"speaker": Speaker, "undeclared": Undeclared}
"""


@pytest.fixture
def create_registry(tmp_path):
    def create(*nodes, inputs="[voice]"):
        graph = f"{{inputs: {inputs}, nodes: {{{', '.join(nodes)}}}, output: score}}"
        (tmp_path / "voice.yaml").write_text(f"graphs:\n  mine: {graph}")
        (tmp_path / "voice.py").write_text(PLUGIN)
        return Registry([tmp_path / "voice.yaml"], [tmp_path / "voice.py"])

    return create


def list_guards(graph):
    return [(node.name, node.inputs[0].name, for_images) for node, for_images in graph.guards]


@pytest.mark.parametrize(
    ("nodes", "inputs", "expected_cause"),
    [
        (
            ["cut: {preprocessor: trim, from: voice}", "score: {matcher: lbp, from: cut}"],
            "[voice]",
            "'cut' gives audio data",
        ),
        (["score: {graph: lbp, from: voice}"], "{voice: audio}", "input 'voice' is audio data"),
        (
            [
                "first: {matcher: speaker, from: voice}",
                "second: {matcher: lbp, from: voice}",
                "score: {belief_fuser: sum, from: [first, second]}",
            ],
            "[voice]",
            "'speaker' takes audio data from 'voice'",
        ),
    ],
)
def test_audio_in_an_image_step_fails_the_check(create_registry, nodes, inputs, expected_cause):
    valid_names, (problem,) = create_registry(*nodes, inputs=inputs).check(["mine"])
    assert not valid_names
    assert "takes image data, but" in problem
    assert expected_cause in problem


def test_default_guard_follows_the_declared_type(create_registry):
    audio = create_registry("score: {matcher: speaker, from: voice}")
    assert list_guards(audio.graph("mine")) == [("score.guard", "score", None)]
    image = create_registry(
        "image: {preprocessor: spectrogram, from: voice}", "score: {matcher: lbp, from: image}"
    )
    assert list_guards(image.graph("mine")) == [("voice.guard", "image", None)]


def test_undeclared_type_leaves_the_choice_to_training(create_registry):
    registry = create_registry("score: {matcher: undeclared, from: voice}")
    expected = [("voice.guard", "voice", True), ("score.guard", "score", False)]
    assert list_guards(registry.graph("mine")) == expected
    assert "'voice.guard' applies only if the samples are images" in str(registry.describe("mine"))


def test_settings_address_one_default_guard_or_all():
    registry = Registry()
    graph = registry.graph("multispectral", {"thermal.guard.tolerance": 2})
    assert [node.component.tolerance for node, _ in graph.guards] == [0, 2]
    assert list_guards(registry.graph("multispectral", {"thermal.guard.guard": "none"})) == [
        ("visible.guard", "seen.texture.face", None)
    ]
    assert not registry.graph("multispectral", {"guard.guard": "none"}).guards
    assert list(registry.describe("multispectral").info["graph"]["guards"]) == [
        "visible.guard",
        "thermal.guard",
    ]


def test_guard_cannot_inspect_a_fused_score(create_registry):
    registry = create_registry(
        "raw: {matcher: speaker, from: voice}",
        "score: {normalizer: z, from: raw}",
        "guard: {guard: template-novelty, from: score}",
    )
    with pytest.raises(GraphError, match="'score' has none"):
        registry.graph("mine")
