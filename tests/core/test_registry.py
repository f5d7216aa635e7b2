"""Loading registries and plugins, and the errors that invalid ones give."""

import re
import subprocess
import sys

import pytest

from multibio import GraphError, Registry

VALID_REGISTRY = """\
graphs:
  mine:
    inputs: [visible]
    nodes:
      light: {preprocessor: illumination, from: visible}
      score: {matcher: lbp, from: light, with: {radius: 1}}
    output: score
"""


@pytest.fixture
def load_registry(tmp_path):
    def write_and_load(text):
        (tmp_path / "mine.yaml").write_text(text)
        return Registry([tmp_path / "mine.yaml"])

    return write_and_load


def test_every_built_in_graph_is_valid():
    registry = Registry()
    assert registry.problems == []
    graphs = {graph.name: graph for graph in registry.graphs(registry.summaries)}
    methods = {node.method for node in graphs["integrated"].nodes}
    assert methods > {
        "visible-face",
        "thermal-face",
        "nmi",
        "gsvm",
        "log-polar-gabor",
        "lbp",
        "dsm",
    }


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("radius", "raduis", r"6: graph 'mine', node 'score'.*did you mean 'radius'"),
        ("radius: 1", "radius: 0", r"6: .*'radius' is 0.*greater than or equal to 1"),
        ("radius: 1", "radius: 1, radius: 2", r"6: the key 'radius' is repeated"),
        ("matcher: lbp", "matcher: lpb", r"6: .*no matcher is named 'lpb'; did you mean 'lbp'"),
        ("matcher: lbp", "matcher: os:system", r"6: .*no matcher is named"),
        ("matcher:", "macher:", r"6: .*did you mean 'matcher'"),
        ("matcher: lbp", "matcher: lbp, selector: fallback", r"6: .*exactly one of"),
        ("from: light", "from: lihgt", r"6: .*did you mean 'light'"),
        ("from: light", "from: [light, visible]", r"6: .*takes 1 sample\(s\), not 2"),
        (", from: visible", "", r"5: .*needs 'from'"),
        ("from: visible", "from: score", r"5: .*light <- score <- light"),
        ("preprocessor: illumination", "normalizer: z", r"5: .*takes scores, but 'visible' gives"),
        ("from: light", "from: visible", r"5: .*node 'light': nothing uses it"),
        ("[visible]", "[visible, thermal]", r"3: .*nothing uses the input 'thermal'"),
        ("output: score", "output: scores", r"7: .*did you mean 'score'"),
        ("output:", "outputs:", r"7: .*did you mean 'output'"),
        ("preprocessor: illumination", "graph: mine", r"5: .*contains itself"),
        ("preprocessor: illumination", "graph: visible-textur", r"5: .*'visible-texture'"),
        ("preprocessor: illumination", "graph: aligned-pair", r"5: .*takes visible, thermal"),
        ("illumination, from", "illumination from", r"5: not valid YAML"),
        ("radius: 1", "radius: !!python/name:os.system ''", r"6: not valid YAML"),
        ("graphs:", "graph:", r"1: .*did you mean 'graphs'"),
    ],
)
def test_error_states_file_line_and_cause(load_registry, old_text, new_text, message):
    with pytest.raises(GraphError, match=rf"mine\.yaml:{message}"):
        load_registry(VALID_REGISTRY.replace(old_text, new_text)).graph("mine")


def test_cohort_normalizer_requires_a_matcher(load_registry):
    nodes = "      z: {normalizer: z, from: score}\n      c: {normalizer: cohort, from: z}\n"
    with pytest.raises(GraphError, match="'z' must be a matcher"):
        load_registry(VALID_REGISTRY.replace("    output: score", f"{nodes}    output: c")).graph(
            "mine"
        )


def test_parses_exponents_boolean_like_names_and_a_byte_order_mark(load_registry):
    text = VALID_REGISTRY.replace("radius: 1", "blur: 1e-3").replace("light", "no")
    assert load_registry(f"\ufeff{text}").graph("mine").output.component.blur == 0.001


def test_setting_matches_nodes_by_path_suffix():
    def list_radii(settings):
        graph = Registry().graph("score-fusion", settings)
        return [node.component.radius for node in graph.nodes if node.method == "lbp"]

    assert list_radii({"local.radius": 3}) == [3, 3]
    assert list_radii({"felt.lbp.local.radius": 3}) == [2, 3]
    with pytest.raises(GraphError, match="did you mean 'local'"):
        list_radii({"locl.radius": 3})
    with pytest.raises(GraphError, match=r"setting local\.radios.*did you mean 'radius'"):
        list_radii({"local.radios": 3})


def test_user_graph_overrides_a_built_in_one_and_logs_it(load_registry, caplog):
    assert len(load_registry(VALID_REGISTRY.replace("mine", "lbp")).graph("lbp").nodes) == 3
    assert "replaces the installed one" in caplog.text


HOOK_TEMPLATE = "from multibio import hookimpl\n@hookimpl\ndef {}(): return {}\n"


@pytest.mark.parametrize(
    ("source", "expected_problem"),
    [
        ("import no_such_library", "bad.py did not load: ModuleNotFoundError"),
        ("def broken(:", "bad.py did not load: SyntaxError"),
        (HOOK_TEMPLATE.format("multibio_matcher", "{}"), "did you mean 'multibio_matchers'"),
        (HOOK_TEMPLATE.format("multibio_matchers", "1 / 0"), "ZeroDivisionError"),
        ("raise SystemExit('no licence')", "bad.py did not load: SystemExit: no licence"),
        ("MULTIBIO_API = 2", "bad.py .* written for plugin API 2, and this multibio has 1"),
        ("def multibio_matchers(): return {}", "needs the decorator @multibio.hookimpl"),
        (HOOK_TEMPLATE.format("multibio_matchers", "[int]"), "must return a dict by name"),
        (HOOK_TEMPLATE.format("multibio_matchers", "{1: int}"), "must return a dict by name"),
        (HOOK_TEMPLATE.format("multibio_registries", "'mine.yaml'"), "must return a list of paths"),
        (HOOK_TEMPLATE.format("multibio_registries", "['gone.yaml']"), "gone.yaml: No such file"),
        (HOOK_TEMPLATE.format("multibio_demos", "{'mine': print}"), "must give a multibio.Demo"),
        (
            HOOK_TEMPLATE.format("multibio_matchers", "{'whitened-hog': int}"),
            "multibio_hog and .*bad.py",
        ),
    ],
)
def test_broken_plugin_is_reported_and_other_graphs_still_build(tmp_path, source, expected_problem):
    (tmp_path / "bad.py").write_text(source)
    registry = Registry(plugins=[tmp_path / "bad.py"])
    (actual_problem,) = registry.problems
    assert re.search(expected_problem, actual_problem)
    assert registry.graph("lbp").name == "lbp"
    if "hog" in source:
        with pytest.raises(GraphError, match=expected_problem):
            registry.graph("face")


def test_listing_imports_no_heavy_library():
    program = (
        "import sys, multibio_cli.main, multibio; multibio.Registry().components;"
        "print(*{'numpy', 'numba', 'cv2', 'sklearn', 'polars', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
