"""The generated pages in docs/reference."""

from pathlib import Path
from runpy import run_path

import pytest

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "docs/reference"


@pytest.fixture(scope="module")
def text_by_file_name():
    return run_path(str(REFERENCE_DIRECTORY / "generate.py"))["render_pages"]()


def test_reference_pages_are_up_to_date(text_by_file_name):
    for file_name, expected_text in text_by_file_name.items():
        text = (REFERENCE_DIRECTORY / file_name).read_text(encoding="utf-8")
        assert text == expected_text, "run: python docs/reference/generate.py"


def test_api_reference_omits_members_that_libraries_generate(text_by_file_name):
    assert "#### Component.with_state" in text_by_file_name["api.md"]
    assert "model_post_init" not in text_by_file_name["api.md"]
    assert "set_fit_request" not in text_by_file_name["api.md"]


def test_api_reference_has_the_plugin_contracts_and_no_internal_members(text_by_file_name):
    text = text_by_file_name["api.md"]
    for member in ("Registrar.register", "Matcher.compare", "Component.fit"):
        assert f"#### {member}\n" in text
    assert "| `direction` |" in text
    for internal_name in ("Manifest.bound", "Component.run", "`Decision(", "_perturb"):
        assert internal_name not in text
