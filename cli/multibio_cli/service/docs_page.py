"""The page at /docs: the OpenAPI schema as plain HTML, which loads nothing from other hosts."""

from importlib.resources import files
from typing import Any

from jinja2 import Template

CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render_docs_page(schema: dict[str, Any], root_path: str) -> str:
    source = files("multibio_cli.service").joinpath("docs_page.html").read_text("utf-8")
    return Template(source, autoescape=True).render(schema=schema, root_path=root_path)
