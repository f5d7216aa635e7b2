"""A selector that runs matchers in turn, and stops once the evidence is decisive."""

from multibio import Named, hookimpl


@hookimpl
def multibio_selectors() -> Named:
    return {"cascade": "multibio_cascade.selector:Cascade"}
