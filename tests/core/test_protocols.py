"""Dev splits, published lists of trials, open-set rates, groups, sweeps and ablations."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest, gmean

import multibio


def create_manifest(subjects=40, samples=3, noise=0.8, seed=0):
    rng = np.random.default_rng(seed)
    subject = np.arange(subjects).repeat(samples)
    centres = rng.normal(size=(2, subjects, 8))
    a, b = centres[:, subject] + noise * rng.normal(size=(2, len(subject), 8))
    return pl.DataFrame({"subject": subject, "a": a, "b": b, "site": (subject % 3).astype(str)})


@pytest.fixture
def lfw_directory(tmp_path):
    """Embeddings in subject directories, named as LFW's photographs are."""
    for row, (subject, vector) in enumerate(create_manifest(12).select("subject", "a").rows()):
        subject_directory = tmp_path / f"lfw/P_{subject}"
        subject_directory.mkdir(parents=True, exist_ok=True)
        np.save(subject_directory / f"P_{subject}_{row % 3 + 1:04}.npy", vector)
    return tmp_path / "lfw"


def test_dev_split_sets_thresholds(registry):
    """The dev and test subjects are more alike than the training subjects."""
    table = create_manifest(90, noise=0.3).with_columns(
        split=pl.col("site").replace({"0": "train", "1": "dev", "2": "eval"})
    )
    table = table.with_columns(
        a=table["a"].to_numpy() * np.where(table["site"] == "0", 1, 0.5)[:, None]
    )

    def get_trained_point(rows):
        metrics = multibio.evaluate("point", rows, registry=registry, fmrs=[0.01]).metrics
        return metrics["systems"]["point"]["at_fmr"]["0.01"]["trained"]

    assert (
        get_trained_point(table)["fmr"]
        < 0.02
        < get_trained_point(table.filter(pl.col("split") != "dev"))["fmr"]
    )
    model = multibio.train("point", table, fmr=0.01, registry=registry)
    assert model.facts["threshold"] == pytest.approx(get_trained_point(table)["threshold"])
    assert model.facts["subjects"] == 30


def test_lfw_pairs_give_fold_accuracy_and_no_ranks(lfw_directory, tmp_path):
    lines = ["3\t4"]
    for start in (0, 4, 8):
        lines += [f"P_{index}\t1\t2" for index in range(start, start + 4)]
        lines += [f"P_{start + index}\t3\tP_{start + (index + 1) % 4}\t1" for index in range(4)]
    (tmp_path / "pairs.txt").write_text("\r\n".join(lines))
    result = multibio.evaluate("embedding", lfw_directory, trials=tmp_path / "pairs.txt")
    system = result.metrics["systems"]["embedding"]
    assert not {"cmc", "open_set"} & system.keys()
    assert "Rank" not in str(result)
    assert "no training" in str(result)

    scores, genuine = (
        result.scores[name].to_numpy().reshape(3, 8) for name in ("embedding", "genuine")
    )
    accuracies = []
    for fold in range(3):
        other_scores, labels = (np.delete(array, fold, 0).ravel() for array in (scores, genuine))
        thresholds = (np.sort(other_scores)[1:] + np.sort(other_scores)[:-1]) / 2
        best = max(thresholds, key=lambda threshold: np.mean((other_scores >= threshold) == labels))
        accuracies.append(np.mean((scores[fold] >= best) == genuine[fold]))
    assert system["accuracy"]["folds"] == pytest.approx(accuracies)
    assert system["accuracy"]["sd"] == pytest.approx(np.std(accuracies, ddof=1))

    (tmp_path / "pairs.txt").write_text("\n".join(lines[:-1]))
    with pytest.raises(multibio.InputError, match="should list 24 pairs"):
        multibio.evaluate("embedding", lfw_directory, trials=tmp_path / "pairs.txt")


def test_voxceleb_list_resolves_embeddings_and_checks_labels(lfw_directory, tmp_path):
    lines = [
        f"{int(i == j)} P_{i}/P_{i}_0001.wav P_{j}/P_{j}_0002.wav" for i in range(5) for j in (i, 7)
    ]
    (tmp_path / "list.txt").write_text("\n".join(lines))
    scores = multibio.evaluate("embedding", lfw_directory, trials=tmp_path / "list.txt").scores
    first, second = (np.load(lfw_directory / scores[side][0]) for side in ("reference", "probe"))
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert scores["embedding"][0] == pytest.approx(cosine, abs=1e-5)
    (tmp_path / "list.txt").write_text("\n".join([*lines, "1" + lines[1][1:]]))
    with pytest.raises(multibio.InputError, match=r"list.txt:11: its label contradicts"):
        multibio.evaluate("embedding", lfw_directory, trials=tmp_path / "list.txt")


@pytest.mark.parametrize(
    ("header", "template", "labels"),
    [
        ("", "{a} {b} {label}", "01"),
        ("", "{a}\t{b}\t{label}", ["nontarget", "target"]),
        ("", "{a},{b},{label}", ["impostor", "genuine"]),
        ("", "{label} {a} {b}", ["nontarget", "target"]),
        ("Label;Enrol;Probe", "{label};{a};{b}", ["no", "yes"]),
    ],
)
def test_trial_list_serves_evaluate_and_measure(lfw_directory, tmp_path, header, template, labels):
    trials = [
        (f"P_{i}_0001", f"P_{j}_0002", int(i == j)) for i in range(12) for j in (i, 7 - i % 7)
    ]
    trials = list(dict.fromkeys(trials))
    lines = [template.format(a=a, b=b, label=labels[label]) for a, b, label in trials]
    list_path, score_path = tmp_path / "list.txt", tmp_path / "voice.txt"
    list_path.write_text("\n".join([header, *lines]))
    result = multibio.evaluate("embedding", lfw_directory, trials=list_path)
    assert result.scores["genuine"].to_list() == [label for _, _, label in trials]

    scores = result.scores["embedding"]
    score_path.write_text(
        "".join(f"{s} {a} {b}\n" for s, (a, b, _) in zip(scores, trials, strict=True))
    )
    measured = multibio.measure([list_path, score_path]).metrics["systems"]["voice"]
    assert measured["eer"] == result.metrics["systems"]["embedding"]["eer"]


def test_lfw_pairs_label_a_score_file(tmp_path):
    (tmp_path / "pairs.txt").write_text("1\nAnn\t1\t2\nAnn\t1\tBo\t3\n")
    (tmp_path / "face.txt").write_text("Ann_0001 Bo_0003 0.2\nAnn_0001 Ann_0002 0.8\n")
    system = multibio.measure([tmp_path / "pairs.txt", tmp_path / "face.txt"]).metrics["systems"][
        "face"
    ]
    assert (system["eer"], system["direction"]) == (0, "similarity")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("P_0_0001 P_0_0002\nP_0_0001 P_99_0001", r":2: 'P_99_0001' names no single row"),
        ("P_0_0001 P_0_0001 target", r":1: 'P_0_0001' is compared with itself"),
        ("P_0_0001 P_0_0002 target\nP_0_0001 P_1_0002 spoof", r":2: it is an attack"),
        ("reference,probe,label\nP_0_0001,P_0_0002,\nP_0_0001,P_1_0002,0", r":2: label is ''"),
        ("referense,probe\nP_0_0001,P_0_0002", r": no column is named 'reference'"),
    ],
)
def test_rejects_invalid_trial_list(lfw_directory, tmp_path, text, message):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(multibio.InputError, match=rf"list\.txt{message}"):
        multibio.evaluate("embedding", lfw_directory, trials=tmp_path / "list.txt")


def test_open_set_rates_match_direct_search():
    rng = np.random.default_rng(0)
    probe_subjects = np.arange(400) % 30  # a third of the probes are of nobody in the gallery
    matrix = rng.normal(size=(20, 400)) + 3 * (np.arange(20)[:, None] == probe_subjects)
    reference, probe = np.indices(matrix.shape).reshape(2, -1)
    table = {"reference_subject": reference, "probe_subject": probe_subjects[probe], "probe": probe}
    open_set = multibio.measure(table | {"s": matrix.ravel()}).metrics["systems"]["s"]["open_set"]
    point = open_set["at_fpir"]["0.1"]
    best_non_mated = np.where(np.arange(20)[:, None] == probe_subjects, -np.inf, matrix).max(axis=0)
    assert np.mean(best_non_mated >= point["threshold"]) <= 0.1
    hits = (matrix.argmax(axis=0) == probe_subjects) & (
        matrix.max(axis=0) > np.sort(best_non_mated)[-41]
    )
    assert point["fnir"] == pytest.approx(1 - hits[probe_subjects < 20].mean())
    assert "0.001" not in open_set["at_fpir"]


def test_group_rates_match_direct_counts(registry, tmp_path):
    result = multibio.evaluate("point", create_manifest(), by="site", fmrs=[0.1], registry=registry)
    table = result.scores.with_columns(
        (pl.col(f"{side}_subject").cast(int) % 3).cast(str).alias(f"{side}_site")
        for side in ("reference", "probe")
    )
    table.write_csv(tmp_path / "scores.csv")
    measured = multibio.measure(tmp_path / "scores.csv", by="site", fmrs=[0.1])
    for metrics in (result.metrics, measured.metrics):
        groups = metrics["systems"]["point"]["groups"]["site"]
        trials = table.with_columns(
            accepted=pl.col("point") >= groups["threshold"],
            sides=pl.sum_horizontal(pl.col("reference_site", "probe_site") == "1"),
        )
        rate_definitions = {"fnmr": (1, 2), "fmr_within": (0, 2), "fmr_across": (0, 1)}
        for kind, (genuine, sides) in rate_definitions.items():
            is_error = trials.filter(genuine=genuine, sides=sides)["accepted"] != bool(genuine)
            rate = groups["values"]["1"][kind]
            assert (rate["errors"], rate["trials"]) == (is_error.sum(), len(is_error))
            low, high = binomtest(is_error.sum(), len(is_error)).proportion_ci()
            assert rate["interval"][0] <= low + 1e-9 < high <= rate["interval"][1] + 1e-9
        within = [group["fmr_within"]["rate"] for group in groups["values"].values()]
        ratio = groups["worst_to_mean"]["fmr_within"]["geometric"]
        assert ratio == pytest.approx(max(within) / gmean(within))
        errors, counts = (np.diag(groups["matrix"][key]) for key in ("false_matches", "trials"))
        assert errors / counts == pytest.approx(within)


def test_sweep_matches_separate_runs_and_is_chosen_in_training(registry):
    table = create_manifest()
    result = multibio.evaluate(
        "point,halves", table, sweep={"front.last": [1, 6]}, registry=registry
    )
    assert list(result.metrics["systems"]) == [
        "point",
        "halves[front.last=1]",
        "halves[front.last=6]",
    ]
    separate = multibio.evaluate("halves", table, settings={"front.last": 6}, registry=registry)
    assert separate.scores["halves"].equals(result.scores["halves[front.last=6]"])
    assert result.metrics["sweeps"]["halves"]["chosen"] == "halves[front.last=6]"
    assert "chosen in training" in str(result)


def test_variant_name_has_only_its_own_parameters():
    genuine = np.arange(400) < 100
    scores = np.random.default_rng(0).normal(size=(400, 2)) + 2 * genuine[:, None]
    sweep = {"logistic.ridge": [1, 2], "svm.ridge": [3, 4]}
    sweeps = multibio.fuse(scores, "logistic,svm", labels=genuine, sweep=sweep).metrics["sweeps"]
    assert sweeps["svm"]["variants"] == ["svm[svm.ridge=3]", "svm[svm.ridge=4]"]


def test_ablation_separates_useful_from_useless_source(registry):
    graph = multibio.evaluate(
        "both,point", create_manifest(), ablation=True, registry=registry
    ).metrics
    without = graph["systems"]["both"]["ablation"]["second.score"]
    assert without["eer"] == pytest.approx(graph["systems"]["point"]["eer"], abs=0.02)

    rng = np.random.default_rng(0)
    genuine = np.arange(3000) < 500
    scores = rng.normal(size=(3000, 3)) + genuine[:, None] * [2, 2, 0]
    rule = multibio.fuse(scores, "logistic", labels=genuine, ablation=True).metrics["systems"]
    ablation = rule["logistic"]["ablation"]
    assert ablation["source_1"]["interval"][0] > 0.03 > abs(ablation["source_3"]["gain"])


def test_provenance_reproduces_run(write_vector_manifest, registry, toys, tmp_path):
    first = multibio.evaluate(
        "both", write_vector_manifest(), settings={"score.last": 5}, seed=3, registry=registry
    )
    first.save(tmp_path / "out")
    provenance = json.loads((tmp_path / "out/metrics.json").read_text())["provenance"]
    (tmp_path / "again.yaml").write_text(json.dumps({"graphs": provenance["graphs"]}))
    resolved = multibio.Registry([tmp_path / "again.yaml"], [toys.__file__])
    second = multibio.evaluate(**provenance["arguments"] | {"settings": None}, registry=resolved)
    assert second.scores.equals(first.scores)
    assert second.metrics["provenance"]["data_hash"] == provenance["data_hash"]
    changed = multibio.evaluate("both", write_vector_manifest(noise=0.5), registry=registry)
    assert changed.metrics["provenance"]["data_hash"] != provenance["data_hash"]
