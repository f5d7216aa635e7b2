"""The built-in graphs."""

from pathlib import Path

from multibio import hookimpl


@hookimpl
def multibio_registries() -> list[Path]:
    # The wheel holds the file in this package; a checkout has it at the top.
    packaged = Path(__file__).with_name("registry.yaml")
    return [packaged if packaged.exists() else packaged.parents[2] / packaged.name]
