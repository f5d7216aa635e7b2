"""Rank the image fusers and the single spectra, after the same amount of tuning for each.

    python benchmarks/image_fusion.py MANIFEST

Each method has four candidate settings and each matcher two. For each matcher, a method keeps the
combination with the lowest cross-fitted Cllr on the training subjects. The test metrics have no
part in that choice.
"""

import argparse
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from markdown_table import print_header, print_row

import multibio
from multibio.io.text import format_percent
from multibio.report.tables import format_interval

type Json = dict[str, Any]

WAVELET_SETTINGS = [
    {"wavelet": name, "levels": levels} for name in ("db2", "haar") for levels in (3, 2)
]
FUSER_SETTINGS: dict[str, list[Json]] = {
    "gsvm": WAVELET_SETTINGS,
    "singh": WAVELET_SETTINGS,
    "kong": [
        {"approximation": approximation, "detail": detail}
        for approximation, detail in [(0.3, 0.6), (0.6, 0.4), (0.3, 0.4), (0.7, 0.6)]
    ],
}
THERMAL_OUTER_SIGMAS = (2, 4, 8, 16)
VISIBLE_OUTER_SIGMAS = (1.5, 2, 3, 4)
MATCHER_SETTINGS = {
    "lbp": [{"local.regions": regions} for regions in ([7, 7], [12, 9])],
    "gabor": [{"global.patches": patches} for patches in ([1, 1], [4, 3])],
}
SPECTRA = ["visible", "thermal"]


def build_fusion_nodes(fuser: str, fuser_settings: Json, pair_settings: Json) -> Json:
    inputs = ["pair", "pair.warmth"]
    if fuser == "gsvm":
        inputs += ["pair.aligned", "pair.steady-heat"]
    return {
        "pair": {"graph": "aligned-pair", "with": pair_settings},
        "image": {"image_fuser": fuser, "from": inputs, "with": fuser_settings},
    }


def list_candidates() -> dict[str, list[Json]]:
    """Return each method's candidates, as the nodes that lead to one named `image`."""
    candidates = {}
    for fuser, all_settings in FUSER_SETTINGS.items():
        candidates[fuser] = [build_fusion_nodes(fuser, settings, {}) for settings in all_settings]
    candidates["average"] = [
        build_fusion_nodes("average", {}, {"warmth.outer": sigma}) for sigma in THERMAL_OUTER_SIGMAS
    ]
    candidates["visible"] = [
        {"image": {"graph": "visible-texture", "with": {"light.outer": sigma}}}
        for sigma in VISIBLE_OUTER_SIGMAS
    ]
    thermal_face = {"preprocessor": "thermal-face", "from": "thermal"}
    candidates["thermal"] = [{"image": thermal_face}]
    for sigma in THERMAL_OUTER_SIGMAS[:3]:
        settings = {"outer": sigma, "gamma": 1}
        band_pass = {"preprocessor": "illumination", "from": "heat", "with": settings}
        candidates["thermal"].append({"heat": thermal_face, "image": band_pass})
    return candidates


def build_graphs(method: str, candidates: list[Json]) -> dict[str, Json]:
    """Combine each of a method's candidates with each setting of each matcher."""
    inputs = [method] if method in SPECTRA else SPECTRA
    graphs = {}
    for matcher, all_settings in MATCHER_SETTINGS.items():
        combinations = product(enumerate(candidates), enumerate(all_settings))
        for (candidate_index, nodes), (settings_index, settings) in combinations:
            score_node = {"graph": f"{matcher}-score", "from": "image", "with": settings}
            graphs[f"{method} {matcher} {candidate_index}{settings_index}"] = {
                "inputs": inputs,
                "nodes": nodes | {"score": score_node},
                "output": "score",
            }
    return graphs


def evaluate_graphs(graphs: dict[str, Json], manifest_path: Path) -> Json:
    with TemporaryDirectory() as directory:
        registry_path = Path(directory, "candidates.yaml")
        registry_path.write_text(yaml.safe_dump({"graphs": graphs}))
        registry = multibio.Registry([registry_path])
        return multibio.evaluate(list(graphs), manifest_path, registry=registry).metrics


def select_best_graphs(manifest_path: Path) -> dict[str, Json]:
    """Return the graph with the lowest training Cllr for each method and matcher."""
    best_graphs = {}
    for method, candidates in list_candidates().items():
        graphs = build_graphs(method, candidates)
        systems = evaluate_graphs(graphs, manifest_path)["systems"]
        for matcher in MATCHER_SETTINGS:
            names = [name for name in systems if f" {matcher} " in name]
            best_name = min(names, key=lambda name: systems[name]["training_cllr"])
            best_graphs[f"{method} + {matcher}"] = graphs[best_name]
    return best_graphs


def format_settings(graph: Json) -> str:
    return ", ".join(
        f"{name} {value}"
        for node in graph["nodes"].values()
        for name, value in node.get("with", {}).items()
    )


def print_ranking(matcher: str, graphs: dict[str, Json], metrics: Json) -> None:
    systems = metrics["systems"]
    difference_intervals = {
        (comparison["better"], comparison["worse"]): comparison["interval"]
        for comparison in metrics["comparisons"]
    }
    ranking = [name for name in systems if name.endswith(matcher)]
    ranking.sort(key=lambda name: systems[name]["eer"])
    print()
    print_header(
        "Method", "Training Cllr", "Test EER", "95% interval", "Above the best by", "Chosen"
    )
    for name in ranking:
        print_row(
            name,
            f"{systems[name]['training_cllr']:.3f}",
            format_percent(systems[name]["eer"]),
            format_interval(systems[name]["eer_interval"]),
            format_interval(difference_intervals.get((ranking[0], name))),
            format_settings(graphs[name]),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    manifest_path = parser.parse_args().manifest

    graphs = select_best_graphs(manifest_path)
    metrics = evaluate_graphs(graphs, manifest_path)
    for matcher in MATCHER_SETTINGS:
        print_ranking(matcher, graphs, metrics)


if __name__ == "__main__":
    main()
