"""The pluggy hooks through which a package adds to multibio.

Hooks only register names. In place of a class or a function, a value may be the string
"module:name", which is imported on first use, so that listing plugins imports no large library.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pluggy

API_VERSION = 1
"""Incremented by a breaking change. A plugin states its own as `MULTIBIO_API`; the default is 1."""

hookspec = pluggy.HookspecMarker("multibio")
hookimpl = pluggy.HookimplMarker("multibio")

type Named = Mapping[str, str | Callable[..., Any]]


class Demo(NamedTuple):
    """Synthetic data, and the graphs that `multibio demo` evaluates on it."""

    generate: str | Callable[[Path, int], Path]
    """Takes a directory and a seed, writes the data there and returns its manifest."""
    graphs: Sequence[str]
    """The names of the graphs to evaluate."""
    by: Sequence[str] = ()
    """The manifest's covariates, by which the errors are broken down."""


class FileFormat(NamedTuple):
    """A [reader](../plugins.md#readers) that detects its files by their content.

    Each function gets the open file, at offset 0. Only `detect` runs on other formats' files.
    """

    detect: Callable[[BinaryIO], bool]
    """Whether the file has this format. It reads headers only."""
    read: str | Callable[[BinaryIO, str, Mapping[str, str]], Any]
    """Takes the file, the input's name and its metadata, and returns what any reader does."""
    multi_sample: bool = False
    """Whether `read` may return a list of samples."""
    list_inputs: str | Callable[[BinaryIO], Sequence[str]] | None = None
    """Returns the names of the inputs that the file serves if it is given without a name."""
    has_images: bool = True
    """Whether its samples are images, which selects their default guard."""


# mypy: disable-error-code="empty-body"


@hookspec
def multibio_preprocessors() -> Named:
    """`Preprocessor` classes by name."""


@hookspec
def multibio_registrars() -> Named:
    """`Registrar` classes by name."""


@hookspec
def multibio_image_fusers() -> Named:
    """`ImageFuser` classes by name."""


@hookspec
def multibio_qualities() -> Named:
    """`Quality` classes by name."""


@hookspec
def multibio_gates() -> Named:
    """`Gate` classes by name."""


@hookspec
def multibio_guards() -> Named:
    """`Guard` classes by name."""


@hookspec
def multibio_default_guards() -> Mapping[str, str]:
    """The names of the guards for inputs to which a graph gives none.

    The key "image" is for images. The key "template" is for all other data, whose guard is wired to
    each matcher. A preprocessor's name is for a guard that needs no training, which a model of
    format 1 gets on that preprocessor's output.
    """


@hookspec
def multibio_matchers() -> Named:
    """`Matcher` classes by name."""


@hookspec
def multibio_normalizers() -> Named:
    """`Normalizer` classes by name."""


@hookspec
def multibio_belief_fusers() -> Named:
    """`BeliefFuser` classes by name."""


@hookspec
def multibio_selectors() -> Named:
    """`Selector` classes by name."""


@hookspec
def multibio_poolers() -> Named:
    """`Pooler` classes, which a graph selects with its key `pooler`."""


@hookspec
def multibio_readers() -> Named | Mapping[str, FileFormat]:
    """Functions from a path to an array, by a suffix such as ".npy" or by a file signature; or
    `FileFormat` values, by the format's name."""


@hookspec
def multibio_writers() -> Named:
    """Functions from a `Sample` to a file's bytes, by the format's name in `multibio convert`."""


@hookspec
def multibio_registries() -> Sequence[Path]:
    """YAML files of graphs."""


@hookspec
def multibio_demos() -> Mapping[str, Demo]:
    """Demonstrations by name."""


@hookspec
def multibio_models() -> Mapping[str, Path]:
    """Ready-made models' files, by name."""


@hookspec
def multibio_superseded_models() -> Mapping[str, Path]:
    """Earlier ready-made models' files, by their `Model.extraction`.

    Each is loaded in place of every stored copy of that model, also for its templates and
    galleries. Its `facts["successor"]` names the ready-made model that replaced it.
    """
