"""Print the counterparts of the two papers' tables for a manifest, and test their rankings.

    python benchmarks/papers.py MANIFEST [--by COLUMN] [--repeats N] [--train-per-subject K]

A is Singh, Vatsa and Noore (2008), whose Tables 2-5 need the columns `visible` and `thermal`.
B is Vatsa, Singh, Noore and Ross (2010), whose Tables II-III need `visible`.
"""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import Any, NamedTuple

import multibio
from multibio.metrics.intervals import compute_hter_margin

type Json = dict[str, Any]

MATCHERS = ["gabor", "lbp"]
IMAGE_GRAPH_PREFIXES = {
    "Visible": "",
    "Thermal": "thermal-",
    "Kong": "kong-",
    "Singh": "singh-",
    "2ν-GSVM": "gsvm-",
}
IMAGE_GRAPHS = [
    prefix + matcher for matcher in MATCHERS for prefix in IMAGE_GRAPH_PREFIXES.values()
]
SCORE_FUSION_GRAPHS = [
    "score-fusion-product",
    "score-fusion-sum",
    "score-fusion-svm",
    "score-fusion-dempster-shafer",
    "score-fusion",
]
FUSION_LEVEL_GRAPHS = ["gsvm-gabor", "gsvm-lbp", "score-fusion", "integrated"]
SELECTION_GRAPHS = ["lbp", "gabor", "sum", "svm", "plr", "sequential", "reconciler"]
SINGLE_MATCHER_BRANCH_COUNTS = {"reconciler": 2, "cascade": 1}
"""The number of a selector's first branches that run only one matcher."""
TRIAL_CLASSES = ("genuine", "impostor")
CONFIDENCE_LEVELS = (0.9, 0.95, 0.99)


def format_percentage(rate: float | None) -> str:
    return "" if rate is None else f"{100 * rate:z.2f}"


def format_interval(bounds: Sequence[float] | None) -> str:
    return " to ".join(map(format_percentage, bounds or ()))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    for cells in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(cells)} |")


def format_accuracy(metrics: Json) -> str:
    """Format the GAR, which the papers call accuracy, and the EER, of a system or a covariate."""
    if metrics["eer"] is None:
        return ""
    if "at_fmr" in metrics:
        (gar,) = (point["gar"] for point in metrics["at_fmr"].values())
    else:
        (gar,) = metrics["gar_at_fmr"].values()
    return f"{format_percentage(gar)} ({format_percentage(metrics['eer'])})"


def list_runs(system: Json) -> list[Json]:
    return system["repeats"]["runs"] if "repeats" in system else [system]


def format_hter_cells(system: Json) -> list[str]:
    """Format the HTER at the training threshold, and its intervals' full widths (Eq. 29-31)."""
    (operating_point,) = system["at_fmr"].values()
    rates = operating_point["trained"]
    counts = rates["counts"]
    run_count = len(list_runs(system))
    impostor_count = (counts["impostor"] - counts["impostor_failed"]) / run_count
    genuine_count = counts["genuine"] / run_count
    margin = compute_hter_margin(rates["fmr"], rates["frr"], impostor_count, genuine_count)
    normal = NormalDist()
    sigma = margin / normal.inv_cdf(0.975)
    widths = [2 * normal.inv_cdf((1 + level) / 2) * sigma for level in CONFIDENCE_LEVELS]
    return [
        format_percentage(rates["hter"]),
        *map(format_percentage, widths),
        format_interval(rates["hter_bootstrap"]),
    ]


def format_single_matcher_fractions(name: str, system: Json) -> str:
    """Format the fractions of genuine and of impostor trials that one matcher decided."""
    branches = [branch for node in system["branches"].values() for branch in node.values()]
    single_matcher_branches = branches[: SINGLE_MATCHER_BRANCH_COUNTS.get(name, 0)]
    if not single_matcher_branches:
        return ""
    fractions = [
        sum(branch[trial_class] for branch in single_matcher_branches)
        for trial_class in TRIAL_CLASSES
    ]
    return " / ".join(f"{fraction:.0%}" for fraction in fractions)


def format_cost_cells(name: str, system: Json) -> list[str]:
    hters = [run["hter"] for run in list_runs(system)]
    return [
        " / ".join(f"{system['milliseconds'][trial_class]:.1f}" for trial_class in TRIAL_CLASSES),
        f"[{format_percentage(max(hters))}, {format_percentage(min(hters))}]",
        format_single_matcher_fractions(name, system),
    ]


def print_paper_a_tables(systems: Json) -> None:
    def format_accuracies(names: list[str]) -> list[str]:
        return [format_accuracy(systems[name]) for name in names]

    rows = []
    for matcher in MATCHERS:
        names = [prefix + matcher for prefix in IMAGE_GRAPH_PREFIXES.values()]
        rows.append([matcher, *format_accuracies(names)])
    print_table("Table 2: image fusion", ["Matcher", *IMAGE_GRAPH_PREFIXES], rows)
    for title, names in [
        ("Table 3: score fusion", SCORE_FUSION_GRAPHS),
        ("Table 4: both levels", FUSION_LEVEL_GRAPHS),
    ]:
        print_table(title, names, [format_accuracies(names)])
    print_table(
        "Table 5: HTER, and the width of its confidence interval",
        ["Graph", "HTER", "90%", "95%", "99%", "95% by resampling subjects"],
        ([name, *format_hter_cells(systems[name])] for name in FUSION_LEVEL_GRAPHS),
    )


def print_paper_b_tables(systems: Json) -> None:
    rows = []
    for column, values in systems["lbp"].get("by", {}).items():
        for value in values:
            cells = [format_accuracy(system["by"][column][value]) for system in systems.values()]
            rows.append([f"{column} {value}", *cells])
    rows.append(["Overall", *map(format_accuracy, systems.values())])
    intervals = [format_interval(system["eer_interval"]) for system in systems.values()]
    rows.append(["EER, 95% interval", *intervals])
    print_table("Table II: covariates", ["Covariate", *systems], rows)
    print_table(
        "Table III: time, and HTER at the training EER's threshold; pairs are genuine / impostor",
        ["Graph", "ms", "HTER [max, min]", "Decided by one matcher"],
        ([name, *format_cost_cells(name, system)] for name, system in systems.items()),
    )


class Paper(NamedTuple):
    inputs: set[str]
    graphs: list[str]
    claims: list[tuple[str, str]]
    """Its ranking, as pairs of a worse and a better graph."""
    print_tables: Callable[[Json], None]


PAPERS = {
    "A": Paper(
        inputs={"visible", "thermal"},
        graphs=[*IMAGE_GRAPHS, *SCORE_FUSION_GRAPHS, "integrated"],
        claims=[
            *(
                (prefix + matcher, f"singh-{matcher}")
                for matcher in MATCHERS
                for prefix in ("", "thermal-", "kong-")
            ),
            *((f"singh-{matcher}", f"gsvm-{matcher}") for matcher in MATCHERS),
            *pairwise(SCORE_FUSION_GRAPHS),
            *((f"gsvm-{matcher}", "score-fusion") for matcher in MATCHERS),
            ("score-fusion", "integrated"),
        ],
        print_tables=print_paper_a_tables,
    ),
    "B": Paper(
        inputs={"visible"},
        graphs=[*SELECTION_GRAPHS, "cascade"],
        claims=list(pairwise(SELECTION_GRAPHS)),
        print_tables=print_paper_b_tables,
    ),
}


def format_claim_cells(worse: str, better: str, comparisons: list[Json]) -> list[str]:
    comparison = next(
        comparison
        for comparison in comparisons
        if {comparison["better"], comparison["worse"]} == {better, worse}
    )
    sign = 1 if comparison["better"] == better else -1
    if not comparison["significant"]:
        conclusion = "not significant"
    elif sign > 0:
        conclusion = "holds"
    else:
        conclusion = "reversed"
    return [
        f"{better} beats {worse}",
        format_percentage(sign * comparison["eer_difference"]),
        format_interval(sorted(sign * bound for bound in comparison["interval"] or ())),
        conclusion,
    ]


def print_protocol(paper_name: str, metrics: Json, fmr: float) -> None:
    protocol = metrics["protocol"]
    print(f"\n## Paper {paper_name} on {protocol['data']}\n")
    print(f"{protocol['genuine']:,} genuine and {protocol['impostor']:,} impostor test trials.")
    print(f"Rates are in percent. A cell x (y) is the GAR at FMR {100 * fmr:g}%, and the EER.")
    min_fmr = metrics["systems"]["lbp"]["lowest_supported_fmr"]
    if fmr < min_fmr:
        print(f"That FMR is beyond the data, which supports {100 * min_fmr:.3g}% at the lowest.")
    for note in metrics["notes"]:
        print(note)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("manifest")
    parser.add_argument("--paper", choices=list(PAPERS), help="only this paper's tables")
    parser.add_argument(
        "--by", action="append", default=[], metavar="COLUMN", help="a covariate for Table II"
    )
    parser.add_argument("--repeats", type=int, metavar="N", help="random splits; paper B takes 10")
    parser.add_argument(
        "--train-per-subject", type=int, metavar="K", help="the papers' protocol; B takes 5"
    )
    parser.add_argument(
        "--fmr", type=float, default=1e-4, metavar="RATE", help="default: the papers' 0.0001"
    )
    parser.add_argument(
        "--registry", action="append", default=[], metavar="FILE", help="graphs that override"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    manifest = multibio.Manifest.read(arguments.manifest)
    paper_names = [arguments.paper] if arguments.paper else list(PAPERS)
    for name in paper_names:
        paper = PAPERS[name]
        if missing_columns := sorted(paper.inputs - set(manifest.table.columns)):
            print(f"Paper {name} is left out: it needs the column {' and '.join(missing_columns)}.")
            continue
        metrics = multibio.evaluate(
            paper.graphs,
            manifest,
            registry=multibio.Registry(arguments.registry),
            by=arguments.by,
            repeats=arguments.repeats,
            train_per_subject=arguments.train_per_subject,
            fmrs=[arguments.fmr],
        ).metrics
        print_protocol(name, metrics, arguments.fmr)
        paper.print_tables(metrics["systems"])
        print_table(
            "The paper's ranking, by EER",
            ["Claim", "Gain, in points", "Paired 95% interval", "Verdict"],
            (format_claim_cells(*claim, metrics["comparisons"]) for claim in paper.claims),
        )


if __name__ == "__main__":
    try:
        main()
    except multibio.MultibioError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
