"""The manual's examples run, on a smaller demo. test_tutorial.py covers the tutorial."""

import json
import re
import shlex
from pathlib import Path

import pytest

import multibio
from command_line import run_command
from speedups import memoize_components, shrink_demos, skip_figure_encoding, skip_guard_training

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "docs/reference/api.md",
    *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/tutorial.md"}),
]
CODE_BLOCK_PATTERN = re.compile(r"```(?P<language>\w*)\n(?P<code>.*?)```", re.DOTALL)
LINK_PATTERN = re.compile(r"\]\((?P<file>[^)#]*)#?(?P<anchor>[^)]*)\)")
DECISION_COMMANDS = ("verify", "identify")


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual") / "multibio-demo"
    with memoize_components():
        with shrink_demos(subject_count=16, samples_per_subject=4), skip_guard_training():
            assert run_command("demo", "--out", directory) == 0
        yield directory


def run_shell_block(code):
    """Run the `multibio` commands in `code`, without their redirections."""
    for line in code.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
        if program == "multibio":
            valid_statuses = (0, 1) if arguments[0] in DECISION_COMMANDS else (0,)
            assert run_command(*arguments) in valid_statuses, line


def check_yaml_block(code):
    """Write and check `code`, if its first line is a comment with a file name."""
    if header := re.match(r"# (\w+\.yaml)\n", code):
        Path(header[1]).write_text(code)
        assert run_command("check", header[1]) == 0


def create_anchor(heading):
    """GitHub drops a heading's punctuation, so that of `metrics.json` is `metricsjson`."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_demo_evaluates_papers_graphs_and_reports_synthetic_data(demo_directory):
    systems = json.loads((demo_directory / "metrics.json").read_text())["systems"]
    eers = [system["eer"] for system in systems.values()]
    assert len(eers) == 13
    assert max(eers) < 0.35
    assert len(set(eers)) > 6
    assert systems["integrated"]["fitted"]["fused"]["first"]["good_share"] > 0
    report = (demo_directory / "report.html").read_text()
    assert "The data is synthetic" in report
    assert report.count("<svg") == 13
    assert all(url.startswith("data:") for url in re.findall(r'(?:src|href)="([^"]*)', report))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@skip_figure_encoding()
def test_examples_run(page, demo_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory in (demo_directory, ROOT / "examples"):
        Path(directory.name).symlink_to(directory)
    api_namespace = {"multibio": multibio}  # only the API reference's examples share variables
    for language, code in CODE_BLOCK_PATTERN.findall(page.read_text()):
        if language == "yaml":
            check_yaml_block(code)
        elif language == "python" and "pytest" not in code:
            exec(code, api_namespace if page.name == "api.md" else {})
        elif language == "sh":
            run_shell_block(code)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "docs/tutorial.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in LINK_PATTERN.findall(page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in map(create_anchor, headings), anchor
