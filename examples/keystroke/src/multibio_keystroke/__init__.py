"""The hooks that register this plugin. Every command imports this module, so keep it light."""

from pathlib import Path

from multibio import Demo, Named, hookimpl

MULTIBIO_API = 1


@hookimpl
def multibio_matchers() -> Named:
    return {"keystroke": "multibio_keystroke.matcher:KeystrokeMatcher"}


@hookimpl
def multibio_registries() -> list[Path]:
    return [Path(__file__).with_name("graphs.yaml")]


@hookimpl
def multibio_readers() -> Named:
    return {".keys": "multibio_keystroke.reader:read_keystrokes"}


@hookimpl
def multibio_demos() -> dict[str, Demo]:
    return {
        "keystroke": Demo("multibio_keystroke.demo:generate_keystrokes", graphs=["keystroke"]),
        "face-and-keystroke": Demo(
            "multibio_keystroke.demo:generate_faces_and_keystrokes",
            graphs=["lbp", "keystroke", "face-and-keystroke"],
        ),
    }
