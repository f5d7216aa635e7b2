"""Trials that are attacks: reading them, their rates, and fusion with a countermeasure."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_curve

import multibio
from multibio.datasets.scores.loading import load_scores


def create_trials(seed=0, count=1500):
    """Attacks match as well as genuine trials do, and only the detector sees them."""
    rng = np.random.default_rng(seed)
    label = np.repeat(["target", "nontarget", "spoof"], count)
    kind = np.where(label == "spoof", rng.choice(["print", "mask"], len(label)), "")
    return pl.DataFrame(
        {
            "label": label,
            "attack_type": kind,
            "face": rng.normal(size=len(label)) + 5 * (label != "nontarget"),
            "pad": rng.normal(size=len(label)) - 6 * (kind == "print") - 4 * (kind == "mask"),
        }
    )


@pytest.mark.parametrize(
    "text",
    [
        "label,score\ntarget,3\nnontarget,1\nSpoof,2",
        "genuine,attack,score\n1,0,3\n0,0,1\n0,1,2",
        "genuine,attack_type,score\n1,bonafide,3\n0,-,1\n1,A07,2",
        "bio_ref_subject_id,probe_subject_id,probe_attack_type,score\na,a,,3\na,b,,1\na,a,print,2",
        "a a p1 3\na b p2 1\na attack p3 2",
        "a p1 3 target\na p2 1 nontarget\na p3 2 spoof",
    ],
)
def test_reads_attacks_in_every_layout(tmp_path, text):
    (tmp_path / "s.txt").write_text(text)
    table = load_scores(tmp_path / "s.txt").table
    assert (table.labels.tolist(), table.is_attack.tolist()) == ([1, 0, 0], [0, 0, 1])
    assert table.sources == ["s"]
    protocol = multibio.measure(tmp_path / "s.txt").metrics["protocol"]
    assert [protocol[key] for key in ("genuine", "impostor", "attacks")] == [1, 1, 1]


def test_attack_rates_match_direct_counts():
    table = create_trials()
    metrics = multibio.measure(table, train=create_trials(1), countermeasure="pad").metrics
    face, pad, label = (table[name].to_numpy() for name in ("face", "pad", "label"))
    system = metrics["systems"]["face"]
    genuine, impostor, attack = (label == word for word in ("target", "nontarget", "spoof"))
    fmr, gar, _ = roc_curve(genuine, face, drop_intermediate=False)
    assert system["sasv_eer"] == pytest.approx(fmr[np.argmin(abs(fmr + gar - 1))], abs=1e-3)
    costs = [
        0.9 * np.mean(face[genuine] < threshold)
        + 0.5 * np.mean(face[impostor] >= threshold)
        + np.mean(face[attack] >= threshold)
        for threshold in [*face, np.inf]
    ]
    assert system["min_a_dcf"] == pytest.approx(min(costs) / 0.9)
    point = system["at_fmr"]["0.01"]["trained"]
    assert point["iapmr"] == pytest.approx(np.mean(face[attack] >= point["threshold"]))
    assert point["fmr"] == pytest.approx(np.mean(face[impostor] >= point["threshold"]))

    detector = metrics["countermeasure"]
    mask_scores = pad[table["attack_type"].to_numpy() == "mask"]
    assert detector["apcer"] == pytest.approx(np.mean(mask_scores >= detector["threshold"]))
    assert detector["bpcer"] == pytest.approx(np.mean(pad[~attack] < detector["threshold"]))
    bpcers = [
        np.mean(pad[~attack] < threshold)
        for threshold in pad
        if np.mean(mask_scores >= threshold) <= 0.05
    ]
    assert detector["bpcer_at_apcer"]["0.05"] == pytest.approx(min(bpcers))


@pytest.mark.parametrize(
    ("a_dcf", "weights"),
    [
        ("asvspoof5", (0.9405, 0.095, 0.5)),
        ("0.5,0.25,0.25,1,2,4", (0.5, 0.5, 1)),
        ([0.8, 0.2, 0, 2, 1, 1], (1.6, 0.2, 0)),
    ],
)
def test_a_dcf_takes_priors_and_costs(a_dcf, weights):
    table = create_trials(count=200).with_columns(both=pl.col("face") + pl.col("pad"))
    metrics = multibio.measure(table, columns="both", a_dcf=a_dcf).metrics
    thresholds = np.append(table["both"], np.inf)
    accept_rates = (table["both"].to_numpy().reshape(3, -1, 1) >= thresholds).mean(axis=1)
    costs = np.array(weights) @ abs(accept_rates - [[1], [0], [0]])
    expected = costs.min() / min(weights[0], weights[1] + weights[2])
    assert metrics["systems"]["both"]["min_a_dcf"] == pytest.approx(expected)
    assert np.prod(list(metrics["protocol"]["a_dcf"].values()), axis=0) == pytest.approx(weights)


@pytest.mark.parametrize(
    ("a_dcf", "message"),
    [
        ("asvspoof6", "must be default, asvspoof5, or six"),
        ("0.9,0.05,0.05,1,10,nan", "six numbers"),
        ("1,10,20,0.9,0.05,0.05", "must sum to 1"),
        ("1,0,0,1,1,1", "cannot be normalised"),
    ],
)
def test_rejects_invalid_a_dcf(a_dcf, message):
    with pytest.raises(multibio.InputError, match=message):
        multibio.measure(create_trials(count=10), a_dcf=a_dcf)


@pytest.mark.parametrize("sign", [1, -1])
def test_trial_must_pass_matcher_and_countermeasure(tmp_path, sign):
    test, training = (create_trials(seed).with_columns(pl.col("pad") * sign) for seed in (0, 1))
    options = {"train": training, "fmrs": [0.01], "save": tmp_path / "m"}
    result = multibio.fuse(test, countermeasure="pad", **options)
    system = result.metrics["systems"]["auto"]
    point = system["at_fmr"]["0.01"]["trained"]
    assert system["sasv_eer"] < 0.025
    assert max(point["iapmr"], point["fmr"]) < 0.02
    assert result.scores.filter(pl.col("attack") != "")["genuine"].to_list() == [0] * 1500

    new_trials = {"face": [5, 11, 0, 5], "pad": [0, -6 * sign, 4 * sign, None]}
    decisions = multibio.apply_fusion(tmp_path / "m", new_trials).scores["auto_decision"]
    assert decisions.to_list() == ["accept", "reject", "reject", "none"]


def test_attacks_are_pooled_only_on_request_and_survive_saving(tmp_path):
    separate = multibio.fuse(create_trials(), "logistic")
    assert "do not guard against them" in str(separate)
    pooled = multibio.fuse(create_trials(), "logistic", pool_attacks=True)
    eers = [result.metrics["systems"]["logistic"]["sasv_eer"] for result in (separate, pooled)]
    assert eers[0] > 0.15 > eers[1]
    pooled.save(tmp_path)
    reloaded = multibio.measure(tmp_path / "scores.csv").metrics["systems"]["logistic"]
    assert reloaded["sasv_eer"] == pytest.approx(eers[1])


def test_countermeasure_requires_training_attacks():
    with pytest.raises(multibio.MultibioError, match="and of attacks"):
        multibio.fuse(create_trials().filter(pl.col("label") != "spoof"), countermeasure="pad")


def test_dev_attacks_set_the_thresholds():
    """The dev attacks are harder to detect than the training attacks."""
    is_attack = pl.col("label") == "spoof"
    dev = create_trials(2).with_columns(pl.col("pad") + 2 * is_attack, split=pl.lit("dev"))
    training = create_trials(1).with_columns(split=pl.lit("train"))
    test = create_trials(0).with_columns(pl.col("pad") + 2 * is_attack, split=pl.lit("test"))

    def compute_iapmr(splits):
        result = multibio.fuse(pl.concat(splits), "logistic", countermeasure="pad", fmrs=[0.01])
        return result.metrics["systems"]["logistic"]["at_fmr"]["0.01"]["trained"]["iapmr"]

    assert compute_iapmr([training, dev, test]) < 0.02 < compute_iapmr([training, test])
