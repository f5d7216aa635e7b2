"""The sentences around an evaluation's tables, from the content of metrics.json."""

from multibio.contracts.sample import Json
from multibio.io.text import format_short_percent
from multibio.report.tables import UNSUPPORTED_MARK, has_only_detectors

COLUMN_HEADINGS = {"used": "Columns used", "left_out": "Columns left out"}
DOUBT_DESCRIPTIONS = {
    "unfamiliar": "Trials in which a guard withheld evidence",
    "conflict": "Trials with sources in total conflict, and so never accepted",
    "vetoed": "Trials that a gate vetoed",
}
DETECTOR_CAPTION = (
    "The threshold is that of equal errors. The APCER is that of the worst attack type, in the "
    "BPCER@ columns too; the EER pools all attacks."
)
UNSCORED_TRIAL_NOTE = (
    "The FNMR excludes genuine trials with no score. The EER and the HTER count them as errors."
)
UNSCORED_PRESENTATION_NOTE = (
    "Presentations with no score are excluded. Only comparisons of systems count the bona fide "
    "ones as errors."
)
CURVE_CAPTION = "From the scores alone, before any guard, and not at the deployed threshold:"


def describe_protocol(metrics: Json) -> str:
    """The numbers of subjects and trials in training and in the test."""
    protocol = metrics["protocol"]
    trials = _describe_trials(protocol)
    if "training" not in protocol:
        verb = "Cross-validated" if protocol["cross_validated"] else "Measured"
        return f"{verb} on {trials}."
    training_subject_count = protocol["training"]["subjects"]
    test_subject_count = protocol["test"]["subjects"]
    if "dev" in protocol:
        unit = "trials" if protocol["dev"]["subjects"] is None else "subjects"
        trials += f". The thresholds are from {protocol['dev'][unit]:,} dev {unit}"
    untrained_count = len(protocol.get("models", ())) + len(protocol.get("untrained", ()))
    if untrained_count == len(metrics["systems"]):
        return f"Tested with no training on {test_subject_count} subjects: {trials}."
    if training_subject_count is None:
        return f"Trained on {protocol['training']['trials']:,} trials and tested on {trials}."
    return (
        f"Trained on {training_subject_count} subjects and tested on {test_subject_count}: "
        f"{trials}."
    )


def describe_deployed_table(metrics: Json) -> str:
    threshold = "its own threshold"
    if "dev" in metrics["protocol"]:
        threshold = "the threshold that the dev split sets in place of its own"
    return (
        f"Each model's decisions, at {threshold}. 'No decision' is the share of genuine and of "
        "impostor trials, and FTE the failure-to-enrol rate of the references."
    )


def _describe_trials(protocol: Json) -> str:
    if "detectors" in protocol:
        return (
            f"{protocol['genuine']:,} bona fide presentations and {protocol['attacks']:,} attacks"
        )
    text = f"{protocol['genuine']:,} genuine and {protocol['impostor']:,} impostor trials"
    if "attacks" in protocol:
        text += f", and {protocol['attacks']:,} attacks"
    if protocol["repeats"] > 1:
        text += f", over {protocol['repeats']} random splits"
    return text


def describe_fitted_rules(metrics: Json) -> list[str]:
    """The main fitted parameters of each rule of `fuse`. metrics.json has all of them."""
    if "sources" not in metrics:
        return []
    lines = []
    for name, system in metrics["systems"].items():
        if parameters := _list_main_parameters(system["fitted"].get(name, {})):
            lines.append(f"{name}: {'; '.join(parameters)}")
    if not lines:
        return []
    source_names = metrics["protocol"].get("sources", ())
    numbered_sources = [f"{number} {name}" for number, name in enumerate(source_names, 1)]
    return [f"The sources are {', '.join(numbered_sources)}.", *lines]


def _list_main_parameters(fitted: Json) -> list[str]:
    if "chose" in fitted:
        parameters = [fitted["chose"]]
    else:
        parameters = [f"{key} {fitted[key]}" for key in ("weights", "ignorance") if key in fitted]
    if "note" in fitted:
        parameters.append(fitted["note"])
    return parameters


def describe_columns(metrics: Json) -> list[str]:
    """A sentence on the used columns of score files, and one on those that were left out."""
    sentences = []
    for key, heading in COLUMN_HEADINGS.items():
        names_by_reason: dict[str, dict[str, None]] = {}
        for column in metrics.get("columns", {}).get(key, ()):
            names_by_reason.setdefault(column["reason"], {})[column["name"]] = None
        groups = [f"{', '.join(names)} ({reason})" for reason, names in names_by_reason.items()]
        if groups:
            sentences.append(f"{heading}: {'; '.join(groups)}.")
    return sentences


def describe_doubts(metrics: Json) -> list[str]:
    """A sentence for each kind of trial whose decision does not follow from its score alone."""
    sentences = []
    for kind, description in DOUBT_DESCRIPTIONS.items():
        system_counts = []
        for name, system in metrics["systems"].items():
            if count := system.get("doubts", {}).get(kind):
                system_counts.append(f"{name} {count:,}")
        if system_counts:
            sentences.append(f"{description}: {', '.join(system_counts)}.")
    return sentences


def list_notes(metrics: Json) -> list[str]:
    """The caveats of the results table."""
    systems = metrics["systems"].values()
    notes = [*metrics["notes"], *describe_doubts(metrics)]
    has_failures = any(system["counts"]["genuine_failed"] for system in systems)
    if has_only_detectors(metrics):
        return [*notes, UNSCORED_PRESENTATION_NOTE] if has_failures else notes
    if has_failures:
        notes.append(UNSCORED_TRIAL_NOTE)
    if all(point["supported"] for system in systems for point in system["at_fmr"].values()):
        return notes
    lowest_fmr = max(system["lowest_supported_fmr"] for system in systems)
    footnote = (
        f"{UNSUPPORTED_MARK} Too few impostor trials: they support an FMR down to "
        f"{format_short_percent(lowest_fmr)}."
    )
    return [footnote, *notes]
