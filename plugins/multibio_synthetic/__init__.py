"""Synthetic faces, fingerprints and irises, for the demonstrations and for tests."""

from multibio import Demo, hookimpl

FACE_DEMO_GRAPHS = (
    "lbp",
    "gabor",
    "thermal-lbp",
    "thermal-gabor",
    "kong-lbp",
    "kong-gabor",
    "singh-lbp",
    "singh-gabor",
    "gsvm-lbp",
    "gsvm-gabor",
    "score-fusion",
    "integrated",
    "multispectral",
)
MULTIMODAL_DEMO_GRAPHS = ("face", "fingerprint", "iris", "multimodal", "multimodal-cascade")


@hookimpl
def multibio_demos() -> dict[str, Demo]:
    return {
        "faces": Demo(
            "multibio_synthetic.dataset:generate", FACE_DEMO_GRAPHS, ("light", "glasses")
        ),
        "multimodal": Demo("multibio_synthetic.dataset:generate_people", MULTIMODAL_DEMO_GRAPHS),
    }
