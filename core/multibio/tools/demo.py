"""Generation of a registered demo's synthetic data."""

from collections.abc import Sequence
from pathlib import Path

from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.graphs.catalog import resolve_target
from multibio.registry import Registry


@validate_arguments
def demo_data(
    name: str, folder: FilePath, seed: int = 0, registry: Registry | None = None
) -> tuple[Path, Sequence[str]]:
    """Write a demo's synthetic data.

    Args:
        name: "faces", "multimodal", or a demo that a plugin registers.
        folder: The output directory.
        seed: The random seed.
        registry: A registry with your own plugin files.

    Returns:
        The path of the data's manifest, and the names of the graphs that the demo evaluates.
    """
    registry = registry or Registry()
    demo = registry.catalog.find("demo", name)
    generate_data = resolve_target(demo.generate)
    return generate_data(Path(folder), seed), demo.graphs
