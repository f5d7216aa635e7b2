"""The hooks that register this plugin. Every command imports this module, so keep it light."""

from pathlib import Path

from multibio import Demo, Named, hookimpl

MULTIBIO_API = 1


@hookimpl
def multibio_preprocessors() -> Named:
    return {"hand-region": "multibio_veins.preprocessor:HandRegion"}


@hookimpl
def multibio_registries() -> list[Path]:
    return [Path(__file__).with_name("graphs.yaml")]


@hookimpl
def multibio_demos() -> dict[str, Demo]:
    return {"veins": Demo("multibio_veins.demo:generate_hands", graphs=["veins-both"])}
