"""The optional tables of an evaluation: folds, sweeps, attacks, groups, ablation and open set."""

from typing import NamedTuple

from multibio.contracts.sample import Json
from multibio.io.text import MISSING_VALUE, Table, format_percent, format_short_percent
from multibio.report.paragraphs import DETECTOR_CAPTION
from multibio.report.tables import (
    build_detector_row,
    create_table,
    create_table_from_rows,
    format_category,
    format_interval,
    format_rate_key,
    format_rate_with_counts,
    get_systems_and_sources,
    has_only_detectors,
)

RATE_LABELS = {"fnmr": "FNMR", "fmr": "FMR", "fmr_within": "FMR within", "fmr_across": "FMR across"}
MAX_TERMINAL_GROUP_TABLES = 6
"""With more group tables than this, only the report and metrics.json have them."""


class Section(NamedTuple):
    title: str
    """It also determines the name of the table's files for a paper."""
    table: Table
    caption: str
    in_terminal: bool = True


def build_sections(metrics: Json) -> list[Section]:
    """The sections that `metrics` has data for."""
    sections = [
        _build_accuracy_section(metrics),
        _build_sweep_section(metrics),
        _build_attack_section(metrics),
        _build_countermeasure_section(metrics),
        _build_attack_type_section(metrics),
        *_build_detector_group_sections(metrics),
        *([] if has_only_detectors(metrics) else _build_group_sections(metrics)),
        _build_ablation_section(metrics),
        _build_open_set_section(metrics),
    ]
    return [section for section in sections if section.table]


def _build_accuracy_section(metrics: Json) -> Section:
    header = ["System", "Mean accuracy", "Standard deviation", "Standard error"]
    rows = []
    for name, system in metrics["systems"].items():
        if accuracy := system.get("accuracy"):
            cells = [format_percent(accuracy[key]) for key in ("mean", "sd", "standard_error")]
            rows.append([name, *cells])
    caption = (
        "Each fold uses the threshold that is most accurate on the other folds. "
        "A trial without a score counts as an error."
    )
    return Section("Accuracy over folds", create_table(header, rows), caption)


def _build_sweep_section(metrics: Json) -> Section:
    header = ["Variant", "Training EER", "Test EER", "Difference from chosen", "95% interval"]
    rows = []
    for sweep in metrics.get("sweeps", {}).values():
        for name in sweep["variants"]:
            system = metrics["systems"][name]
            row = [name, format_percent(system["training_eer"]), format_percent(system["eer"])]
            if name == sweep["chosen"]:
                row += ["chosen in training", ""]
            else:
                row += _format_eer_difference(metrics, name, sweep["chosen"])
            rows.append(row)
    caption = "Report the chosen variant: selecting by the test EER is optimistically biased."
    return Section("Sweep", create_table(header, rows), caption)


def _format_eer_difference(metrics: Json, name: str, baseline_name: str) -> list[str]:
    """The EER of `name` minus that of `baseline_name`, and its interval."""
    (comparison,) = (
        pair
        for pair in metrics["comparisons"]
        if {pair["better"], pair["worse"]} == {name, baseline_name}
    )
    difference = comparison["eer_difference"]
    interval = comparison["interval"]
    if comparison["better"] == name:
        # Unlike `-value`, `0 - value` gives no negative zero, which would print as "-0.00".
        difference = 0 - difference
        if interval is not None:
            interval = [0 - interval[1], 0 - interval[0]]
    return [format_percent(difference), format_interval(interval)]


def _build_attack_section(metrics: Json) -> Section:
    header = ["System", "SASV-EER", "95% interval", "Spoof EER", "min a-DCF", "Trained for"]
    header += ["FMR", "FNMR", "IAPMR"]
    rows = []
    for name, system in get_systems_and_sources(metrics).items():
        if "sasv_eer" not in system:
            continue
        first_fmr = next(iter(system["at_fmr"]))
        point = system["at_fmr"][first_fmr]["trained"]
        attacks = point["attacks"]
        rows.append(
            [
                name,
                format_percent(system["sasv_eer"]),
                format_interval(system["sasv_eer_interval"]),
                format_percent(system["spoof_eer"]),
                f"{system['min_a_dcf']:.4f}",
                format_rate_key(first_fmr),
                format_percent(point["fmr"]),
                format_percent(point["fnmr"]),
                format_rate_with_counts(point["iapmr"], attacks["errors"], attacks["trials"]),
            ]
        )
    caption = "Only the SASV-EER pools impostors and attacks. All other tables exclude attacks."
    if cost := metrics["protocol"].get("a_dcf"):
        priors, costs = (", ".join(f"{value:g}" for value in cost[key]) for key in cost)
        caption += f" The a-DCF has the priors {priors} and the costs {costs}."
    return Section("Attacks", create_table(header, rows), caption)


def _build_countermeasure_section(metrics: Json) -> Section:
    """For a detector beside matchers. Without matchers, this is the results table."""
    detectors = {} if has_only_detectors(metrics) else _get_detectors(metrics)
    rows = [build_detector_row(name, detector) for name, detector in detectors.items()]
    return Section("Countermeasure", create_table_from_rows(rows), DETECTOR_CAPTION)


def _get_detectors(metrics: Json) -> Json:
    if has_only_detectors(metrics):
        return {name: system["countermeasure"] for name, system in metrics["systems"].items()}
    detector = metrics.get("countermeasure")
    return {detector["column"]: detector} if detector else {}


def _build_attack_type_section(metrics: Json) -> Section:
    rows = []
    for name, detector in _get_detectors(metrics).items():
        for attack_type, attack_count in detector["attacks_by_kind"].items():
            rates = [detector[key][attack_type] for key in ("apcer_by_kind", "eer_by_kind")]
            rows.append([name, attack_type, f"{attack_count:,}", *map(format_percent, rates)])
    table = create_table(["Countermeasure", "Attack type", "Attacks", "APCER", "EER"], rows)
    caption = "Each EER is that of one type against all bona fide presentations."
    return Section("Attack types", table, caption)


def _build_detector_group_sections(metrics: Json) -> list[Section]:
    sections = []
    for name, detector in _get_detectors(metrics).items():
        for column, subsets in detector.get("by", {}).items():
            rows = []
            for value, subset in subsets.items():
                counts = [f"{count:,}" for count in subset["counts"].values()]
                rates = [format_percent(subset[key]) for key in ("apcer", "bpcer", "eer")]
                rows.append([format_category(value), *counts, *rates])
            table = create_table([column, "Bona fide", "Attacks", "APCER", "BPCER", "EER"], rows)
            caption = "The APCER and the BPCER are at the common threshold."
            sections.append(Section(f"Countermeasure {name} by {column}", table, caption))
    return sections


def _build_group_sections(metrics: Json) -> list[Section]:
    sections = []
    for name, system in metrics["systems"].items():
        for column, group_metrics in system.get("groups", {}).items():
            title = f"{name} by {column}, at an FMR of {format_short_percent(group_metrics['fmr'])}"
            table = _build_group_table(column, group_metrics["values"])
            caption = _describe_worst_to_mean(group_metrics["worst_to_mean"])
            sections.append(Section(title, table, caption))
    in_terminal = len(sections) <= MAX_TERMINAL_GROUP_TABLES
    return [section._replace(in_terminal=in_terminal) for section in sections]


def _build_group_table(column: str, rates_by_group: Json) -> Table:
    header = [column]
    for rate_name in next(iter(rates_by_group.values())):
        header += [RATE_LABELS[rate_name], "95% interval"]
    rows = []
    for group, rates in rates_by_group.items():
        row = [format_category(group)]
        for rate in rates.values():
            row.append(format_rate_with_counts(rate["rate"], rate["errors"], rate["trials"]))
            row.append(format_interval(rate["interval"]))
        rows.append(row)
    return create_table(header, rows)


def _describe_worst_to_mean(ratios_by_rate: Json) -> str:
    parts = []
    for rate_name, ratios in ratios_by_rate.items():
        geometric = _format_ratio(ratios["geometric"])
        arithmetic = _format_ratio(ratios["arithmetic"])
        parts.append(f"{RATE_LABELS[rate_name]} {geometric} ({arithmetic})")
    return f"Ratio of the worst group to the geometric (arithmetic) mean: {', '.join(parts)}."


def _format_ratio(ratio: float | None) -> str:
    return MISSING_VALUE if ratio is None else f"{ratio:.2f}"


def _build_ablation_section(metrics: Json) -> Section:
    header = ["System", "Without", "EER", "EER increase", "95% interval"]
    rows = []
    for name, system in metrics["systems"].items():
        for source, ablation in system.get("ablation", {}).items():
            eer = format_percent(ablation["eer"])
            increase = format_percent(ablation["gain"])
            rows.append([name, source, eer, increase, format_interval(ablation["interval"])])
    caption = "The final fusion is refitted without the source."
    return Section("What each source adds", create_table(header, rows), caption)


def _build_open_set_section(metrics: Json) -> Section:
    points_by_system = {
        name: system["open_set"]["at_fpir"]
        for name, system in get_systems_and_sources(metrics).items()
        if "open_set" in system
    }
    fpirs = list(dict.fromkeys(fpir for points in points_by_system.values() for fpir in points))
    header = ["System", *(f"FNIR@FPIR {format_rate_key(fpir)}" for fpir in fpirs)]
    rows = []
    for name, points in points_by_system.items():
        fnirs = [points[fpir]["fnir"] if fpir in points else None for fpir in fpirs]
        rows.append([name, *map(format_percent, fnirs)])
    table = create_table(header, rows) if fpirs else []
    caption = "Each probe also gives a non-mated search, with its own subject removed."
    return Section("Open-set identification", table, caption, in_terminal=False)
