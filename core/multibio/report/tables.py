"""The main tables of an evaluation, from the content of metrics.json.

The terminal, the HTML report and the files for a paper share them. A table with no rows is empty.
"""

from collections.abc import Callable, Sequence

from multibio.contracts.sample import Json
from multibio.io.text import MISSING_VALUE, Table, format_percent, format_short_percent

UNSUPPORTED_MARK = "*"
"""Follows an FMR that is lower than the number of impostor trials supports."""


def format_interval(bounds: Sequence[float] | None) -> str:
    """Format an interval of rates in percent, such as "1.20 to 3.45"."""
    if bounds is None:
        return MISSING_VALUE
    return f"{100 * bounds[0]:.2f} to {100 * bounds[1]:.2f}"


def format_rate_with_counts(rate: float | None, count: int, total: int) -> str:
    return f"{format_percent(rate)} ({count:,}/{total:,})"


def format_rate_key(key: str) -> str:
    """Format a rate that is a key of metrics.json, such as "0.001", in percent."""
    return format_short_percent(float(key))


def format_category(value: str) -> str:
    return value or "(empty)"


def create_table(header: list[str], rows: list[list[str]]) -> Table:
    return [header, *rows] if rows else []


def get_systems_and_sources(metrics: Json) -> Json:
    """The metrics of the graphs or rules, and then of the score sources that they fused."""
    return {**metrics["systems"], **metrics.get("sources", {})}


def has_only_detectors(metrics: Json) -> bool:
    """Whether the systems are presentation attack detectors, and not matchers."""
    return "detectors" in metrics["protocol"]


def create_table_from_rows(rows: Sequence[dict[str, str]]) -> Table:
    """The keys of `rows` are the header. A column that is empty in all rows is omitted."""
    header = [column for column in rows[0] if any(row[column] for row in rows)] if rows else []
    return create_table(header, [[row[column] for column in header] for row in rows])


def build_deployed_table(metrics: Json) -> Table:
    """The test errors of each stored model at its own threshold."""
    rows = []
    for name, system in metrics["systems"].items():
        if point := system.get("deployed"):
            row = {"Model": name, "Target FMR": format_short_percent(point["target_fmr"])}
            fte = _format_failure_rate(system["failure_to_enrol"])
            rows.append(row | _format_operating_point(point) | {"FTE": fte})
    return create_table_from_rows(rows)


def build_results_table(metrics: Json) -> Table:
    """The main metrics of each system."""
    rows = []
    for name, system in get_systems_and_sources(metrics).items():
        if has_only_detectors(metrics):
            rows.append(build_detector_row(name, system["countermeasure"]))
        else:
            rows.append(_build_results_row(name, system, is_source=name not in metrics["systems"]))
    return create_table_from_rows(rows)


def build_detector_row(name: str, detector: Json) -> dict[str, str]:
    row = {
        "Countermeasure": name,
        "Higher is": detector["higher_is"],
        "EER": format_percent(detector["eer"]),
        "95% interval": format_interval(detector["eer_interval"]),
        "Threshold": f"{detector['threshold']:.4g}",
        "APCER": format_percent(detector["apcer"]),
        "BPCER": format_percent(detector["bpcer"]),
    }
    for apcer, bpcer in detector["bpcer_at_apcer"].items():
        row[f"BPCER@{format_rate_key(apcer)}"] = format_percent(bpcer)
    return row | {"No score": f"{sum(detector['no_score'].values()):,}"}


def _build_results_row(name: str, system: Json, is_source: bool) -> dict[str, str]:
    row = {
        "System": name,
        "EER": format_percent(system["eer"]),
        "95% interval": format_interval(system["eer_interval"]),
    }
    for fmr, point in system["at_fmr"].items():
        fnmr = _mark_unsupported(format_percent(point["fnmr"]), point)
        row[f"FNMR@FMR {format_rate_key(fmr)}"] = fnmr
    row["HTER"] = format_percent(system["hter"])
    row["Rank 1"] = format_percent(system["cmc"]["rates"][0]) if "cmc" in system else ""
    row["Cllr"] = "" if is_source else f"{system['cllr']:.3f}"  # a source is not calibrated
    row["minCllr"] = f"{system['min_cllr']:.3f}"
    if "failure_to_acquire" in system:
        row["FTA"] = _format_failure_rate(system["failure_to_acquire"])
    else:
        failed_count = system["counts"]["genuine_failed"] + system["counts"]["impostor_failed"]
        row["No score"] = f"{failed_count:,}"
    return row


def _format_failure_rate(failures: Json) -> str:
    return format_rate_with_counts(failures["rate"], failures["count"], failures["samples"])


def build_branch_table(metrics: Json) -> Table:
    """The proportion of trials that take each branch of each selector."""
    rows = []
    for name, system in metrics["systems"].items():
        for selector, branches in system.get("branches", {}).items():
            for branch, proportions in branches.items():
                genuine = format_percent(proportions["genuine"])
                impostor = format_percent(proportions["impostor"])
                rows.append([name, selector, branch, genuine, impostor])
    return create_table(["System", "Selector", "Branch", "Genuine trials", "Impostor trials"], rows)


def build_cost_table(metrics: Json) -> Table:
    """The time of one verification, where it was measured."""
    rows = [
        [name, *(f"{duration:.1f}" for duration in system["milliseconds"].values())]
        for name, system in metrics["systems"].items()
        if "milliseconds" in system
    ]
    return create_table(["System", "ms per genuine trial", "ms per impostor trial"], rows)


def build_decision_table(metrics: Json) -> Table:
    """The decisions of saved fusion rules, for a result of `apply_fusion`."""
    is_detector = any(system.get("is_detector") for system in metrics["systems"].values())
    rate_label = "Pooled APCER" if is_detector else "FMR"
    header = ["Rule", "Trials scored", rate_label, "Accept", "Reject", "No decision", "Thresholds"]
    rows = []
    for name, system in metrics["systems"].items():
        scored = f"{system['scored']:,} of {metrics['protocol']['trials']:,}"
        counts = [f"{system['decisions'][decision]:,}" for decision in ("accept", "reject", "none")]
        thresholds = ", ".join(
            f"{format_rate_key(fmr)}: {threshold:.4g}"
            for fmr, threshold in system["thresholds"].items()
        )
        rows.append([name, scored, format_short_percent(system["fmr"]), *counts, thresholds])
    return create_table(header, rows)


def build_threshold_table(metrics: Json) -> Table:
    """The test errors at each threshold that was set in training."""
    format_point = (
        _format_detector_point if has_only_detectors(metrics) else _format_operating_point
    )
    return _build_point_table(metrics, format_point)


def build_hter_table(metrics: Json) -> Table:
    return [] if has_only_detectors(metrics) else _build_point_table(metrics, _format_hter)


def _build_point_table(metrics: Json, format_point: Callable[[Json], dict[str, str]]) -> Table:
    """For each system, a row for its EER threshold and one for each target rate."""
    rate_label = "Pooled APCER" if has_only_detectors(metrics) else "FMR"
    rows = []
    for name, system in metrics["systems"].items():
        eer_point = system.get("countermeasure", system)
        rows.append({"System": name, "Trained for": "EER"} | format_point(eer_point))
        for fmr, metrics_at_fmr in system["at_fmr"].items():
            point = metrics_at_fmr["trained"]
            target = _mark_unsupported(f"{rate_label} {format_rate_key(fmr)}", point)
            rows.append({"System": "", "Trained for": target} | format_point(point))
    return create_table_from_rows(rows)


def _format_operating_point(point: Json) -> dict[str, str]:
    counts = point["counts"]
    return {
        "Threshold": "per split" if point["threshold"] is None else f"{point['threshold']:.4g}",
        "FMR": format_percent(point["fmr"]),
        "FNMR": format_percent(point["fnmr"]),
        "FAR": format_rate_with_counts(point["far"], counts["false_matches"], counts["impostor"]),
        "FRR": format_rate_with_counts(point["frr"], counts["false_rejections"], counts["genuine"]),
        "No decision": ", ".join(map(format_percent, point.get("no_decision", {}).values())),
    }


def _format_detector_point(point: Json) -> dict[str, str]:
    labels = {"pooled_apcer": "Pooled APCER", "apcer": "APCER", "bpcer": "BPCER"}
    rates = {label: format_percent(point[key]) for key, label in labels.items()}
    return {"Threshold": f"{point['threshold']:.4g}", **rates}


def _format_hter(point: Json) -> dict[str, str]:
    return {
        "HTER": format_percent(point["hter"]),
        "Parametric interval": format_interval(point["hter_interval"]),
        "Bootstrap interval": format_interval(point["hter_bootstrap"]),
    }


def build_comparison_table(comparisons: Sequence[Json]) -> Table:
    rows = [
        [
            comparison["better"],
            comparison["worse"],
            format_percent(comparison["eer_difference"]),
            format_interval(comparison["interval"]),
            "yes" if comparison["significant"] else "no",
        ]
        for comparison in comparisons
    ]
    return create_table(["Better", "Worse", "EER difference", "95% interval", "Significant"], rows)


def build_covariate_tables(metrics: Json) -> dict[str, Table]:
    """For each `--by` column, each system's EER by category."""
    if has_only_detectors(metrics):
        return {}
    systems = metrics["systems"]
    first_system = next(iter(systems.values()))  # all systems have the same trials
    tables_by_column = {}
    for column, subsets in first_system.get("by", {}).items():
        header = [f"EER by {column}", *map(format_category, subsets)]
        genuine_counts = [f"{subset['counts']['genuine']:,}" for subset in subsets.values()]
        rows = [["(genuine trials)", *genuine_counts]]
        for name, system in systems.items():
            eers = [format_percent(subset["eer"]) for subset in system["by"][column].values()]
            rows.append([name, *eers])
        tables_by_column[column] = create_table(header, rows)
    return tables_by_column


def build_repeat_table(metrics: Json) -> Table:
    """Each system's EER over the random splits, if there are several."""
    rows = []
    for name, system in metrics["systems"].items():
        if repeats := system.get("repeats"):
            rows.append([name, *map(format_percent, (repeats["eer_mean"], repeats["eer_sd"]))])
    return create_table(["System", "Mean EER over splits", "Standard deviation"], rows)


def list_failures(metrics: Json) -> list[tuple[str, str, str, str]]:
    """The distinct (sample, step, reason, detail) over all systems."""
    failures = (
        (failure["sample"], failure["step"], failure["reason"], failure["detail"])
        for system in metrics["systems"].values()
        for failure in system.get("failures", ())
    )
    return list(dict.fromkeys(failures))


def _mark_unsupported(text: str, point: Json) -> str:
    return text if point["supported"] else text + UNSUPPORTED_MARK
