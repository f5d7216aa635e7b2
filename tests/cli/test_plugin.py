"""`multibio plugin new` and `plugin check`, and how other commands treat a plugin file."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from runpy import run_path
from unittest import SkipTest
from zipfile import ZipFile

import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder

import multibio
from command_line import run_command
from multibio.io.serialization import decode
from multibio_cli.commands.plugin import ScaffoldKind

EXAMPLES = Path(__file__).parents[2] / "examples"
NAME_BY_KIND = {kind.value: f"my-{kind.replace('_', '-')}" for kind in ScaffoldKind}


@pytest.fixture(scope="module")
def package_by_kind(tmp_path_factory):
    """A new package of each kind, whose wheel is installed where only these tests look."""
    directory = tmp_path_factory.mktemp("packages")
    site_directory = directory / "site"
    packages = {kind: directory / name for kind, name in NAME_BY_KIND.items()}
    for kind, package in packages.items():
        assert run_command("plugin", "new", package.name, "--kind", kind, "--out", package) == 0
        (wheel_path,) = WheelBuilder(str(package)).build(versions=["standard"])
        with ZipFile(wheel_path) as wheel:
            wheel.extractall(site_directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site_directory)
        yield packages


def run_graph_test(package, tmp_path):
    run_path(package / "tests/test_graph.py")["test_graph_separates_synthetic_subjects"](tmp_path)


def load_output_test(package):
    return run_path(package / "tests/test_outputs.py")["test_outputs_are_unchanged"]


def test_every_kind_has_a_scaffold():
    assert list(ScaffoldKind) == [*multibio.KINDS, "reader"]


@pytest.mark.parametrize("kind", multibio.KINDS)
def test_new_component_conforms(package_by_kind, run_cli, synthetic_manifest, kind):
    name = NAME_BY_KIND[kind]
    output = run_cli(
        "plugin", "check", f"multibio-{name}", "--samples", synthetic_manifest, "--json"
    )
    results = json.loads(output.out)["checks"]
    assert list(results) == [f"{kind} {name}", f"graph {name}"]
    assert results[f"{kind} {name}"]["batch"]["status"] == "passed"


def test_new_per_sample_components_declare_their_data_type(package_by_kind):
    catalog = multibio.Registry().catalog
    classes = [catalog.load_component(kind, NAME_BY_KIND[kind]) for kind in multibio.KINDS]
    assert {cls.takes for cls in classes if hasattr(cls, "takes")} == {"image"}


def test_new_graphs_pass_their_own_tests(
    package_by_kind, synthetic_manifest, without_guards, monkeypatch, tmp_path
):
    # One evaluation of all graphs shares the work of their common nodes.
    graphs = [NAME_BY_KIND[kind] for kind in multibio.KINDS]
    evaluation = multibio.evaluate(graphs, synthetic_manifest, cost=False)
    monkeypatch.setattr(multibio, "demo_data", lambda *_: (synthetic_manifest, []))
    monkeypatch.setattr(multibio, "evaluate", lambda *_: evaluation)
    for kind in multibio.KINDS:
        run_graph_test(package_by_kind[kind], tmp_path)


def test_new_reader_conforms_and_passes_its_own_test(package_by_kind, run_cli, tmp_path):
    assert "4 passed, 0 failed" in run_cli("plugin", "check", "multibio-my-reader").out
    run_graph_test(package_by_kind["reader"], tmp_path)
    load_output_test(package_by_kind["reader"])(tmp_path)


@pytest.mark.parametrize("kind", multibio.KINDS)
def test_new_component_has_a_version_whose_outputs_are_pinned(
    package_by_kind, synthetic_manifest, monkeypatch, kind
):
    component_class = multibio.Registry().catalog.load_component(kind, NAME_BY_KIND[kind])
    assert vars(component_class)["version"] == "1"
    check = partial(multibio.check_snapshots, samples=synthetic_manifest)
    monkeypatch.setattr(multibio, "check_snapshots", check)
    run_test = load_output_test(package_by_kind[kind])
    with pytest.raises(SkipTest, match="commit it"):
        run_test()
    run_test()
    (path,) = (package_by_kind[kind] / "tests/snapshots").iterdir()
    assert decode(path.read_bytes())["snapshot"]["is_conclusive"]


@pytest.mark.parametrize("ruff_command", ["check --extend-select=E,I,N", "format --check"])
def test_new_code_passes_ruff(package_by_kind, ruff_command):
    ruff = [sys.executable, "-m", "ruff", *ruff_command.split(), "--no-cache", "--line-length=100"]
    import_order = ["--config", "lint.isort.known-first-party = ['multibio']"]
    subprocess.run([*ruff, *import_order, *package_by_kind.values()], check=True)


def test_new_never_overwrites_a_file(run_cli, tmp_path):
    Path("tests").mkdir()
    Path("tests/test_graph.py").write_text("mine")
    output = run_cli("plugin", "new", "palm", "--out", tmp_path, status=2)
    assert "test_graph.py: the file exists" in output.err
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["mine"]


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("../palm", "lower-case words"),
        ("Palm Lines", "lower-case words"),
        ("lbp", "matcher 'lbp' is installed"),
        ("multibio-integrated", "graph 'integrated' is installed"),
        ("cli", "module multibio_cli is installed"),
    ],
)
def test_new_rejects_invalid_or_duplicate_name(run_cli, name, expected_message):
    assert expected_message in run_cli("plugin", "new", name, "--out=new", status=2).err
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("reader_expression", "expected_check"),
    [
        ("np.load(path) * np.nan", "outputs"),
        ("np.load(path) + np.random.random()", "determinism"),
        ("np.ones(3)", "missing-inputs"),
    ],
)
def test_faulty_reader_fails_only_its_check(run_cli, reader_expression, expected_check):
    Path("faulty.py").write_text(
        "import multibio, numpy as np\n"
        "@multibio.hookimpl\n"
        f"def multibio_readers(): return {{'.own': lambda path: {reader_expression}}}"
    )
    with Path("a.own").open("wb") as file:
        np.save(file, np.ones(3))
    Path("manifest.csv").write_text("subject,signal\na,a.own")
    output = run_cli("plugin", "check", "faulty.py", "--samples=manifest.csv", "--json", status=1)
    results = json.loads(output.out)["checks"]["reader .own"]
    failed_checks = [name for name, result in results.items() if result["status"] == "failed"]
    assert failed_checks == [expected_check]


def test_check_accepts_plugin_file_and_parameters(run_cli):
    example = EXAMPLES / "correlation.py"
    assert "on generic images" in run_cli("plugin", "check", example).out
    output = run_cli("plugin", "check", "correlation", "--plugin", example, "--set=sid=8", status=1)
    assert "did you mean 'side'" in output.out


def test_failed_check_exits_with_status_1(run_cli):
    source = (EXAMPLES / "correlation.py").read_text()
    Path("inverted.py").write_text(source.replace("similarity", "distance"))
    report = json.loads(run_cli("plugin", "check", "inverted.py", "--json", status=1).out)
    assert not report["passed"]
    assert report["checks"]["matcher correlation"]["direction"]["status"] == "failed"


def test_check_rejects_unknown_name(run_cli):
    assert "did you mean 'fallback'" in run_cli("plugin", "check", "fallbak", status=2).err


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [("import nowhere", "did not load"), ("", "registers no component")],
)
def test_check_rejects_broken_or_empty_plugin(run_cli, source, expected_message):
    Path("plugin.py").write_text(source)
    assert expected_message in run_cli("plugin", "check", "plugin.py", status=2).err


def test_unused_component_that_does_not_import_fails_check_but_not_schema(run_cli):
    Path("lazy.py").write_text(
        "import multibio\n@multibio.hookimpl\ndef multibio_matchers(): return {'a': 'nowhere:A'}"
    )
    output = run_cli("check", "--plugin=lazy.py", status=2)
    assert "matcher 'a' of lazy.py does not load" in output.err
    assert '"const": "lbp"' in run_cli("schema", "--plugin=lazy.py").out


def test_show_prints_types_choices_and_bounds(run_cli):
    Path("typed.py").write_text(
        "import enum, pathlib, typing, multibio, pydantic\n"
        "class Typed(multibio.Quality):\n"
        "    model: pathlib.Path\n"
        "    mode: typing.Literal['a', 'b'] = 'a'\n"
        "    hand: enum.StrEnum('Hand', 'left right') | None = None\n"
        "    size: tuple[int, bool] = (1, True)\n"
        "    fraction: float = pydantic.Field(0.5, gt=0, le=1)\n"
        "    def measure(self, image): ...\n"
        "@multibio.hookimpl\n"
        "def multibio_qualities(): return {'typed': Typed}\n"
    )
    description = json.loads(run_cli("show", "typed", "--plugin=typed.py", "--json").out)
    parameters = description["quality"]["parameters"]
    assert [parameter["type"] for parameter in parameters.values()] == [
        "file",
        "a or b",
        "left or right or null",
        "[integer, true or false]",
        "number > 0 and <= 1",
    ]
    assert [name for name, parameter in parameters.items() if parameter["required"]] == ["model"]
