"""Presentation attack detectors with no matcher beside them."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_curve

import multibio
from multibio.datasets.scores.loading import load_scores


def create_presentations(seed=0, count=900):
    """`depth` is higher for attacks and detects prints. `texture` is lower, and detects masks."""
    rng = np.random.default_rng(seed)
    attack_types = rng.choice(["", "print", "mask"], count)
    is_print, is_mask = attack_types == "print", attack_types == "mask"
    return pl.DataFrame(
        {
            "label": np.where(attack_types == "", "live", "spoof"),
            "attack_type": attack_types,
            "site": rng.choice(["north", "south"], count),
            "depth": rng.normal(size=count) + 4 * is_print + is_mask,
            "texture": rng.normal(size=count) - is_print - 4 * is_mask,
        }
    )


def compute_expected_eer(table, attack_scores):
    apcer, accept_rate, _ = roc_curve(table["label"] == "live", table.select(-attack_scores))
    return np.interp(0, apcer + accept_rate - 1, apcer)


@pytest.mark.parametrize(("column", "sign"), [("depth", 1), ("texture", -1)])
def test_rates_match_direct_counts(column, sign):
    is_unscored = pl.int_range(pl.len()) < 30
    table = create_presentations().with_columns(pl.when(~is_unscored).then(column))
    training = create_presentations(1)
    metrics = multibio.measure(table, train=training, countermeasure=column, by="site").metrics
    detector = metrics["countermeasure"]
    assert list(metrics["systems"]) == [column]
    assert detector["higher_is"] == ("attack" if sign > 0 else "bona fide")
    assert metrics["protocol"]["attacks"] == (table["label"] == "spoof").sum()
    assert sum(detector["no_score"].values()) == 30

    attack_score = sign * pl.col(column)
    is_accepted = (attack_score <= sign * detector["threshold"]).alias("accepted")
    training_rates = dict(training.group_by("label").agg(is_accepted.mean()).rows())
    assert training_rates["spoof"] == pytest.approx(1 - training_rates["live"], abs=0.005)
    table = table.drop_nulls()
    north = table.filter(site="north")
    for rows, rates in [(table, detector), (north, detector["by"]["site"]["north"])]:
        accept_rates = dict(rows.group_by("attack_type").agg(is_accepted.mean()).rows())
        assert rates["bpcer"] == pytest.approx(1 - accept_rates.pop(""))
        assert rates["apcer_by_kind"] == pytest.approx(accept_rates)
        assert rates["apcer"] == pytest.approx(max(accept_rates.values()))
        assert rates["eer"] == pytest.approx(compute_expected_eer(rows, attack_score))
    without_prints = table.filter(pl.col("attack_type") != "print")
    expected_eer = compute_expected_eer(without_prints, attack_score)
    assert detector["eer_by_kind"]["mask"] == pytest.approx(expected_eer)
    assert detector["eer_interval"][0] < detector["eer"] < detector["eer_interval"][1]


def test_fused_detectors_are_saved_and_applied(tmp_path):
    table = create_presentations()
    options = {"train": create_presentations(1), "save": tmp_path / "pad.model"}
    result = multibio.fuse(table, "logistic", countermeasure=["depth", "texture"], **options)
    source_eers = [source["countermeasure"]["eer"] for source in result.metrics["sources"].values()]
    assert result.metrics["countermeasure"]["eer"] < min(source_eers) / 3

    applied = multibio.apply_fusion(tmp_path / "pad.model", table.select("depth", "texture")).scores
    assert applied["logistic"].to_numpy() == pytest.approx(result.scores["logistic"].to_numpy())
    is_accepted = (applied["logistic_decision"] == "accept").to_numpy()
    is_attack = (table["label"] == "spoof").to_numpy()
    point = result.metrics["systems"]["logistic"]["at_fmr"]["0.01"]["trained"]
    assert point["pooled_apcer"] == pytest.approx(is_accepted[is_attack].mean())
    assert point["bpcer"] == pytest.approx(1 - is_accepted[~is_attack].mean())
    assert point["pooled_apcer"] < 0.02


@pytest.mark.parametrize(
    "text",
    [
        "label,score\nbonafide,3\nspoof,1\nspoof,2",
        "attack_type,score\n-,3\nA07,1\nA07,2",
        "subject,label,score\n7,real,3\n8,fake,1\n9,fake,2",
        "u1 - bonafide 3\nu2 A07 spoof 1\nu3 A07 spoof 2",
        "a a p1 3\na attack p2 1\nb attack p3 2",
        "reference,probe,label,score\na,p,target,3\nb,p,nontarget,3\na,q,spoof,1\na,r,spoof,2",
    ],
)
def test_reads_presentations_in_every_layout(tmp_path, text):
    (tmp_path / "s.txt").write_text(text)
    detector = multibio.measure(tmp_path / "s.txt", countermeasure="score").metrics[
        "countermeasure"
    ]
    assert (detector["eer"], detector["threshold"]) == (0, 2.5)
    assert detector["counts"] == {"bona_fide": 1, "attacks": 2}


def test_table_without_impostors_is_noted_and_keeps_its_subjects():
    dataset = load_scores(create_presentations().with_columns(subject=pl.int_range(900) % 9))
    assert dataset.roles.matchers == ["depth", "texture"]
    assert "count as countermeasures" in dataset.notes[0]
    samples = dataset.table.samples
    assert (samples.subjects[samples.pairs] == np.arange(900)[:, None] % 9).all()


def test_direction_beside_a_matcher_needs_no_training_attacks():
    table = create_presentations().with_columns(
        label=pl.when(pl.col("label") == "spoof")
        .then(pl.lit("spoof"))
        .otherwise(pl.int_range(900) % 2)
    )
    training = table.filter(attack_type="").with_columns(pl.col("depth") + 0.01)
    metrics = multibio.measure(table, train=training, countermeasure="depth", by="site").metrics
    assert metrics["countermeasure"]["higher_is"] == "attack"
    assert list(metrics["countermeasure"]["by"]["site"]) == ["north", "south"]


@pytest.mark.parametrize(
    ("columns", "detectors", "message"),
    [
        ({"label": [1, 0]}, "a,b", "no row is an attack"),
        ({"label": ["spoof", "spoof"]}, "a", "no bona fide presentation to test on"),
        ({"label": ["live", "spoof"], "a": [1, None]}, "a", "no attack has a score"),
        ({"label": ["live", "spoof"], "a": [None, 1]}, "a", "no test trial is bona fide"),
        ({"label": ["nontarget", "spoof"], "face": [1, 2]}, "a,b", "add --column a,b"),
    ],
)
def test_rejects_invalid_presentations(columns, detectors, message):
    with pytest.raises(multibio.InputError, match=message):
        multibio.measure({"a": [1, 2], "b": [3, 5]} | columns, countermeasure=detectors)
