"""The kinds of component, and what each connects to."""

from typing import NamedTuple


class Kind(NamedTuple):
    hook: str
    contract: str
    """The name of its base class in `multibio`."""
    input_kinds: tuple[str, ...]
    """The outputs that it may be wired to. Its `arity` counts the first."""
    output_kind: str


KINDS = {
    "preprocessor": Kind("multibio_preprocessors", "Preprocessor", ("sample",), "sample"),
    "registrar": Kind("multibio_registrars", "Registrar", ("sample",), "sample"),
    "image_fuser": Kind("multibio_image_fusers", "ImageFuser", ("sample",), "sample"),
    "quality": Kind("multibio_qualities", "Quality", ("sample",), "quality"),
    "gate": Kind("multibio_gates", "Gate", ("sample", "quality"), "veto"),
    "guard": Kind("multibio_guards", "Guard", ("sample", "score"), "guard"),
    "matcher": Kind("multibio_matchers", "Matcher", ("sample",), "score"),
    "normalizer": Kind("multibio_normalizers", "Normalizer", ("score", "quality"), "score"),
    "belief_fuser": Kind("multibio_belief_fusers", "BeliefFuser", ("score", "quality"), "score"),
    "selector": Kind("multibio_selectors", "Selector", ("score", "quality"), "score"),
}


def format_arity(arity: tuple[int, int | None]) -> str:
    """Return a component's `arity` as "2", "2 or more" or "2 to 4"."""
    minimum, maximum = arity
    if maximum is None:
        return f"{minimum} or more"
    return f"{minimum}" if minimum == maximum else f"{minimum} to {maximum}"
