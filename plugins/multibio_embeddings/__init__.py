"""Precomputed embeddings, and the user's own ONNX networks as matchers and as gates."""

from multibio import Named, hookimpl


@hookimpl
def multibio_matchers() -> Named:
    return {
        "cosine": "multibio_embeddings.cosine:Cosine",
        "onnx": "multibio_embeddings.matcher:Onnx",
    }


@hookimpl
def multibio_gates() -> Named:
    return {"onnx": "multibio_embeddings.gate:OnnxGate"}


@hookimpl
def multibio_readers() -> Named:
    return {".npy": "multibio_embeddings.reader:read_npy"}
