"""Registration of one image to another, outside a graph."""

from collections.abc import Mapping
from typing import Any

from multibio.contracts.arguments import validate_arguments
from multibio.contracts.errors import Failure, InputError
from multibio.contracts.sample import Sample
from multibio.datasets.captures import Capture, Media, convert_to_source
from multibio.engine.readers import load_readers
from multibio.graphs.configuration import create_component
from multibio.registry import Registry
from multibio.toolkit.inference import Device, require_device, use_device


@validate_arguments
def register(
    moving: Media,
    fixed: Media,
    registrar: str,
    settings: Mapping[str, Any] | None = None,
    registry: Registry | None = None,
    device: Device = "cpu",
) -> Sample:
    """Register one image to another, or raise `Failure`.

    Args:
        moving: The image to transform.
        fixed: The image to align it to.
        registrar: The registrar's name, such as "nmi".
        settings: The registrar's parameters, by name.
        registry: A registry with your own plugin files.
        device: Where the registrar's networks run: "cpu" or "cuda".

    Returns:
        `moving`, resampled on the pixel grid of `fixed`. Its note `matrix` is the 2x3 affine
        transform from the fixed image's pixel coordinates to the moving image's.

    Example:
        pair = (f"multibio-demo/data/{name}/synthetic-03-1.png" for name in ("visible", "thermal"))
        print(multibio.register(*pair, "nmi").notes["matrix"])
    """
    require_device(device)
    registry = registry or Registry()
    registrar_class = registry.catalog.load_component("registrar", registrar)
    component: Any = create_component(
        registrar_class, settings or {}, lambda _: f"registrar '{registrar}'"
    )
    capture = Capture(
        {"moving": convert_to_source(moving, "moving"), "fixed": convert_to_source(fixed, "fixed")}
    )
    readers = load_readers([capture], registry.catalog)
    try:
        moving_sample = capture.read("moving", readers)
        fixed_sample = capture.read("fixed", readers)
    except Failure as failure:
        raise InputError(failure.detail) from failure
    with use_device(device):
        return component.run(moving_sample, fixed_sample)
