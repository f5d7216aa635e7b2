"""Reading score files: layouts, column roles, failure codes and large files."""

import gzip
from itertools import zip_longest

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from multibio import InputError, MultibioError, Roc, fuse, measure
from multibio.datasets import delimited
from multibio.datasets.scores import reading, streaming, table as table_module
from multibio.datasets.scores.failure_codes import detect_failure_codes, find_unseen_codes
from multibio.datasets.scores.inputs import ScoreOptions
from multibio.datasets.scores.loading import load_scores

NAMES = ["010", "10", "NA", "no", "ann", "bo"]
RNG = np.random.default_rng(0)
MATRIX = (RNG.normal(size=(6, 6)) + 2 * np.eye(6)).round(4)
TRIALS = [
    (a, b, int(a == b), MATRIX[i, j]) for i, a in enumerate(NAMES) for j, b in enumerate(NAMES)
]
ROC = Roc(MATRIX.ravel(), np.eye(6).ravel())


def format_trials(template, header=None, trials=TRIALS, words=("0", "1")):
    rows = [
        template.format(a=a, b=b, label=words[label], score=score) for a, b, label, score in trials
    ]
    return "\n".join([header, *rows] if header else rows) + "\n"


def format_matrix(scores=MATRIX, names=NAMES, corner=","):
    rows = [",".join([name, *map(str, row)]) for name, row in zip(names, scores, strict=True)]
    return "\n".join([corner + ",".join(names), *rows]) + "\n"


def format_class_columns(header):
    columns = [[str(trial[3]) for trial in TRIALS if trial[2] == label] for label in (1, 0)]
    return "\n".join([header, *map(",".join, zip_longest(*columns, fillvalue=""))]) + "\n"


TABLE_TEXT = format_trials("{a},{b},{label},{score}", "reference,probe,genuine,face")
KALDI_LABELS = ("nontarget", "target")


@pytest.fixture
def write_files(tmp_path):
    def write(**texts):
        for name, text in texts.items():
            (tmp_path / f"{name}.txt").write_bytes(text.encode())
        return [tmp_path / f"{name}.txt" for name in texts]

    return write


LAYOUTS = {
    "wide": {"s": TABLE_TEXT},
    "subjects": {"s": format_trials("{a}\t{b}\t{score}", "Reference Subject\tPROBE_SUBJECT\tface")},
    "words": {"s": format_trials("{label},{score}", "label,face", words=("Impostor", "genuine"))},
    "booleans": {"s": format_trials("{score},{label}", "face,genuine", words=("FALSE", "TRUE"))},
    "decimal commas": {"s": TABLE_TEXT.replace(",", ";").replace(".", ",")},
    "windows": {"s": "\ufeff" + TABLE_TEXT.replace("\n", "\r\n\r\n")},
    "title": {"s": "Scores, second run\nmade on Monday,,,\n\n" + TABLE_TEXT},
    "pandas index": {
        "s": "".join(f"{n or ''},{row}\n" for n, row in enumerate(TABLE_TEXT.split()))
    },
    "matrix": {"s": format_matrix()},
    "matrix with a corner": {"s": format_matrix(corner="subject,")},
    "matrix from R": {"s": format_matrix(corner="")},
    "bob 2": {"s": format_trials("{label} {score}", words=("-1", "1"))},
    "bob 4": {"s": format_trials("{a} {b} x {score}", "# made by bob")},
    "bob 5": {"s": format_trials(" {a}  m{a}\t{b} p{b} {score} ")},
    "bob csv": {
        "s": format_trials(
            "p{b},{b},{a},7,{score}",
            "probe_key,probe_subject_id,bio_ref_subject_id,probe_age,score",
        )
    },
    "pyeer": {
        "exp_true": format_trials("{score}", trials=[trial for trial in TRIALS if trial[2]]),
        "exp_false": format_trials("{score}", trials=[trial for trial in TRIALS if not trial[2]]),
    },
    "kaldi": {
        "trials": format_trials("{a} u{b} {label}", words=KALDI_LABELS),
        "scores": format_trials("{a} u{b} {score}", trials=TRIALS[::-1]),
    },
    "kaldi, with more scores": {
        "scores": format_trials("{a} u{b} {score}") + "ann other 9.5\n",
        "trials": format_trials("{a} u{b} {label}", words=KALDI_LABELS),
    },
    "speechbrain": {"s": format_trials("r{a} u{b} {label} {score}")},
    "one id": {"s": format_trials("{a}-{b},{score},{label}")},
    "numbered": {"s": "".join(f"{n or '#'},{row}\n" for n, row in enumerate(TABLE_TEXT.split()))},
    "inches": {"s": format_trials('{label},5ft 11",{score}', "label,height,face")},
    "qualities": {"s": format_trials("{label},{score},0.{label}5", "label,face,Face Quality")},
    "matrix with totals": {
        "s": format_matrix() + ",".join(["Total", *map(str, MATRIX.sum(axis=0))])
    },
    **{
        f"pyeer, {len(template.split())} columns": {
            f"exp_{name}": format_trials(
                template, trials=[trial for trial in TRIALS if trial[2] == label]
            )
            for name, label in (("gen", 1), ("imp", 0))
        }
        for template in ("u{a} {score}", "x y {a} {score}", "x y z {a} {b} {score}")
    },
    "savetxt": {"s": format_trials("{label}.000e+00,{score}", "# label,face")},
    "savetxt, with spaces": {"s": format_trials("{label}.000e+00 {score}", "# label face")},
    "exponents": {"s": format_trials("{label}E+00,{score}", "label,face")},
    "tensors": {"s": format_trials("{label},tensor({score})", "label,face")},
    "lists": {"s": format_trials("{label},[{score}]", "label,face")},
    "score and word": {"s": format_trials("{score},{label}", words=("impostor", "genuine"))},
    "id, label, score": {"s": format_trials("{a}-{b} {label} {score}")},
    "label first": {"s": format_trials("{label} r{a} u{b} {score}")},
    "camel case": {"s": format_trials("{label},{score},0.{label}5", "label,face,faceQual")},
    "no attacks": {
        "s": format_trials("{label},{label},{score}", "label,attack_type,face", words=KALDI_LABELS)
    },
    "matrix with summaries": {
        "s": format_matrix()
        + f"Summe,{','.join(map(str, MATRIX.sum(axis=0)))}\n"
        + f"s.d.,{','.join(map(str, MATRIX.std(axis=0).round(4)))}\n"
    },
    "voxceleb, with the score first": {
        "trials": format_trials("{label} r{a} u{b}"),
        "scores": format_trials("{score} r{a} u{b}", trials=TRIALS[::-1]),
    },
    "trial list with words": {
        "trials": format_trials("r{a} u{b} {label}", words=("impostor", "genuine")),
        "scores": format_trials("r{a} u{b} {score}"),
    },
    "score first, label last": {"s": format_trials("{score} r{a} u{b} {label}")},
    "matrix with no labels": {"s": "\n".join(" ".join(map(str, row)) for row in MATRIX)},
    "class columns": {"s": format_class_columns("Genuine,Impostor")},
    "class columns, with a suffix": {"s": format_class_columns("Mated scores,Non-mated scores")},
    "class columns, with units": {"s": format_class_columns("Genuine,Impostor\n-,-")},
    "one-hot labels": {
        "s": format_trials("{label},{score}", "genuine,impostor,face", words=("0,1", "1,0"))
    },
    "no-break space": {
        "s": format_trials("x\u00a0{a},x {b},{score}", "reference\u00a0subject,probe_subject,face")
    },
    "matrix with decomposed accents": {
        "s": format_matrix(names=[f"é {name}" for name in NAMES]).replace("\né ", "\ne\u0301\u00a0")
    },
    "voxceleb": {
        "trials": format_trials("{label} r{a} u{b}"),
        "scores": format_trials("r{a} u{b} {score}"),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_same_metrics(write_files, layout):
    (system,) = measure(write_files(**LAYOUTS[layout])).metrics["systems"].values()
    assert (system["eer"], system["threshold"]) == (ROC.eer, ROC.eer_threshold)
    assert (system["counts"]["genuine"], system["counts"]["impostor"]) == (6, 30)


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "'."])
def test_parses_thousands_separators(write_files, marks):
    values = [1234.5, 987.25, -2345678.125]
    texts = [f"{value:,}".translate(str.maketrans(",.", marks)) for value in values]
    text = "\n".join(["label;face", *(f"1;{number}" for number in texts)])
    assert load_scores(write_files(s=text)).table.scores[:, 0].tolist() == values


def test_parses_percentages_as_fractions(write_files):
    assert load_scores(write_files(s="label,s\n1,47%\n0,0.25\n")).table.scores[:, 0].tolist() == [
        0.47,
        0.25,
    ]


def test_reads_parquet(write_files, tmp_path):
    table = pl.read_csv(
        write_files(s=TABLE_TEXT)[0], schema_overrides={"reference": pl.String, "probe": pl.String}
    )
    table.with_columns(pl.col("genuine") == 1).write_parquet(tmp_path / "s[1].parquet")
    assert measure(tmp_path / "s[1].parquet").metrics["systems"]["face"]["eer"] == ROC.eer


def test_files_are_joined_by_id_with_missing_scores(write_files):
    other = format_trials("{b},{a},{score}", "probe,reference,iris", TRIALS[:2:-1])
    dataset = load_scores(write_files(a=TABLE_TEXT, b=other))
    face, iris = dataset.table.scores.T
    np.testing.assert_array_equal(iris, np.where(np.arange(36) < 3, np.nan, face))
    assert "3 trials are in only one" in dataset.notes[0]


def test_linked_ids_are_one_subject(write_files):
    pairs = [
        (f"s{n}a", f"s{m}{take}", int(n == m), 0.5)
        for n in range(5)
        for m in range(5)
        for take in "bc"
    ]
    table = load_scores(
        write_files(s=format_trials("{a} {b} {score} {label}", trials=pairs, words=KALDI_LABELS))
    ).table
    assert table.subject_names.to_list() == [f"s{n}a" for n in range(5)]
    np.testing.assert_array_equal(
        np.equal(*table.samples.subjects[table.samples.pairs.T]), table.labels
    )


def test_matrix_without_labels_is_noted(write_files):
    (note,) = load_scores(write_files(**LAYOUTS["matrix with no labels"])).notes
    assert "only its diagonal counts as genuine" in note


def test_no_break_space_in_header_gives_plain_source_name(write_files):
    (path,) = write_files(s=TABLE_TEXT.replace("face", "left\u00a0eye"))
    assert load_scores(path).table.sources == ["left eye"]


def test_symmetric_matrix_excludes_self_comparisons(write_files):
    symmetric = MATRIX + MATRIX.T
    counts = measure(write_files(s=format_matrix(symmetric, list("aabbcc")))).metrics["protocol"]
    assert (counts["genuine"], counts["impostor"]) == (3, 12)
    with pytest.raises(InputError, match="with itself"):
        measure(write_files(s=format_matrix(symmetric)))


def test_distance_is_noted_and_keeps_threshold_units(write_files):
    metrics = measure(write_files(s=format_matrix(100 - MATRIX))).metrics
    system = metrics["systems"]["s"]
    assert system["eer"] == pytest.approx(ROC.eer)
    assert system["direction"] == "distance"
    impostor_distances = 100 - MATRIX[~np.eye(6, dtype=bool)]
    assert (impostor_distances <= system["threshold"]).sum() == system["counts"]["false_matches"]
    assert any("'s' is lower" in note for note in metrics["notes"])


def test_blank_nan_and_infinite_scores_count_as_failed(write_files):
    failed_trials = [
        (a, b, label, cell)
        for (a, b, label, _), cell in zip(TRIALS, ["inf", "", "NaN", "-inf", "NA"], strict=False)
    ]
    text = format_trials(
        "{a},{b},{score}", "reference_subject,probe_subject,face", failed_trials + TRIALS[5:]
    )
    counts = measure(write_files(s=text)).metrics["systems"]["face"]["counts"]
    assert (counts["genuine_failed"], counts["impostor_failed"]) == (1, 4)


@pytest.mark.parametrize(
    ("code", "offset", "missing_count"), [(-1, 50, 1), (9999, 0, 1), (-1, 0, 0), (0, 50, 0)]
)
def test_failure_code_is_detected_only_outside_score_range(
    write_files, code, offset, missing_count
):
    scores = MATRIX + offset
    scores[0, 1] = code
    (path,) = write_files(s=format_matrix(scores))
    assert np.isnan(load_scores(path).table.scores).sum() == missing_count
    assert np.isnan(load_scores(path, ScoreOptions(missing=[code])).table.scores).sum() == 1


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"s": ""}, "it is empty"),
        ({"s": TABLE_TEXT.split()[0]}, "no trials"),
        ({"s": format_trials("1,{score}", "genuine,face")}, "no impostor trial"),
        ({"s": format_trials("{a} {b} {score}")}, "no trial is labelled"),
        ({"s": TABLE_TEXT + "a,b,maybe,0.5\n"}, "38: genuine is 'maybe'"),
        ({"s": TABLE_TEXT + "a,b,1,high\n"}, "38: face is 'high', and must be a number"),
        ({"s": TABLE_TEXT + "a,b,1,0,5\n"}, "38: it has more cells"),
        ({"s": "label;s\n1;1,234\n0;987\n"}, "2: s is '1,234', and its ',' may mark"),
        (
            {"s": format_trials("{a},{b},1,{score}", "reference_subject,probe_subject,label,x")},
            "contradicts",
        ),
        ({"s": format_trials("{a} {b} x {score}") + "a b 0.5\n"}, "37: score is ''"),
        (
            {"s": TABLE_TEXT, "t": TABLE_TEXT.replace("10,0,", "10,1,").replace("face", "iris")},
            "disagree on 'genuine'",
        ),
        (
            {
                "s": format_trials("{label} {score}"),
                "t": format_trials("{label} {score}", trials=TRIALS[1:]),
            },
            "cannot be joined",
        ),
        (
            {
                "false_s": "\n".join(str(n * (40 - n)) for n in range(40)),
                "true_s": "31\n38\n25\n",
            },
            "pyeer's histogram",
        ),
        ({"s": format_matrix(), "t": format_matrix(names=list("uvwxyz"))}, "no trial in common"),
        ({"s": format_matrix().split("\n", 1)[1]}, "add a first line with an empty cell"),
        ({"s": "0.5 0.1 0.2\n0.3 0.9 0.1\n"}, "2 rows of 3 numbers .* start each row with"),
        ({"s": format_matrix(names="123456", corner="0,")}, "7 rows of 7 numbers"),
        ({"s": "Genuine Impostor\n0.9 0.1\n    0.2\n"}, "3: Impostor is '', and spaces do not"),
    ],
)
def test_rejects_invalid_file_with_cause(write_files, texts, message):
    with pytest.raises(InputError, match=rf"s\.txt.*{message}"):
        measure(write_files(**texts))


def create_two_sources(seed=0):
    """The genuine rows come first."""
    genuine = np.arange(3000) < 300
    face, iris = np.random.default_rng(seed).normal(size=(2, 3000)) + 2 * genuine
    return {"genuine": genuine, "face": face, "iris": iris}


@pytest.mark.parametrize(
    "column",
    [
        np.arange(3000),
        np.append(np.arange(300), np.arange(2700)),
        1.7e9 + np.random.default_rng(0).exponential(size=3000).cumsum(),
        np.arange(3000) + np.random.default_rng(0).normal(0, 5, 3000),
        np.append(RNG.permutation(300), 300 + RNG.permutation(2700)),
        np.arange(3000) < 300,
        np.ones(3000),
    ],
    ids=["counter", "by class", "clock", "jittered", "shuffled", "labels", "constant"],
)
def test_label_leak_is_not_a_source_unless_selected(column):
    table = create_two_sources() | {"x": column.astype(float)}
    dataset = load_scores(table)
    assert dataset.roles.matchers == ["face", "iris"]
    assert "--column" in dataset.notes[0]
    assert load_scores(table, ScoreOptions(columns=["face", "x"])).roles.matchers == ["face", "x"]


@pytest.mark.parametrize("order", [["face"], ["genuine", "face"]])
def test_sorted_score_column_is_a_source(order):
    assert load_scores(pl.DataFrame(create_two_sources()).sort(order)).roles.matchers == [
        "face",
        "iris",
    ]


def test_integer_scores_are_not_a_counter():
    table = create_two_sources()
    for scale in 3, 100, 10**6:
        rounded = table | {"face": np.round(scale * table["face"])}
        assert load_scores(rounded).roles.matchers == ["face", "iris"]


@pytest.mark.parametrize("codes", [[255], [65535], [998, 999], [-99.9], [-1e3, 999], [1.79769e308]])
def test_detects_round_and_repeated_failure_codes(codes):
    table = create_two_sources()
    table["face"][400:412] = np.resize(codes, 12)
    is_missing = np.isnan(load_scores(table).table.get_scores("face"))
    assert np.flatnonzero(is_missing).tolist() == list(range(400, 412))


@given(st.integers(0, 10**6), st.sampled_from(["normal", "lognormal", "exponential", "laplace"]))
def test_distribution_tails_are_not_failure_codes(seed, distribution):
    scores = getattr(np.random.default_rng(seed), distribution)(size=500).round(3)
    assert not detect_failure_codes(scores)


@pytest.mark.parametrize("share", [0.6, 1])
def test_saturated_genuine_scores_are_not_failure_codes(share):
    table = create_two_sources()
    table["face"][:300] = np.where(np.arange(300) < 300 * share, 999, 20)
    metrics = measure(table).metrics
    assert metrics["systems"]["face"]["eer"] == 0
    assert any("--missing 999" in note for note in metrics["notes"])


@pytest.fixture(scope="module")
def clean_systems():
    return fuse(create_two_sources(), "auto,sum,plr").metrics["systems"]


@pytest.mark.parametrize("row", [5, 2000])
def test_huge_score_does_not_degrade_fusion(clean_systems, row):
    table = create_two_sources()
    table["face"][row] = 3.4028235e38
    for rule, system in fuse(table, "auto,sum,plr").metrics["systems"].items():
        assert system["eer"] == pytest.approx(clean_systems[rule]["eer"], abs=0.005), rule


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("s.mat", "as CSV"),
        ("s.json", "as CSV"),
        ("s.csv.gz", "unpack"),
        ("s.tar.gz", "unpack"),
        ("s.xlsx", "export"),
        ("s.npy", "npz"),
    ],
)
def test_rejects_unsupported_format_with_advice(tmp_path, name, cause):
    (tmp_path / name).write_bytes(gzip.compress(TABLE_TEXT.encode()))
    with pytest.raises(InputError, match=cause):
        measure(tmp_path / name)


def test_small_sample_is_noted(write_files):
    metrics = measure(write_files(s="1 0.8\n1 0.9\n-1 0.1\n-1 0.2\n")).metrics
    assert (metrics["systems"]["s"]["eer"], metrics["systems"]["s"]["threshold"]) == (0, 0.5)
    assert "too small" in metrics["notes"][0]


EDITS = st.lists(
    st.tuples(st.integers(0, 400), st.integers(0, 30), st.text(",;\t \"\n#x1-.\0é'e9", max_size=5)),
    min_size=1,
    max_size=4,
)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(list(LAYOUTS)), EDITS, st.sampled_from([None, 9, 30, 70]))
def test_corrupted_file_gives_result_or_multibio_error(write_files, layout, edits, length):
    (name, text), *others = LAYOUTS[layout].items()
    for start, size, new in edits:
        text = text[:start] + new + text[start + size :]
    try:
        metrics = measure(write_files(**{name: text[:length]}, **dict(others))).metrics
    except MultibioError as error:
        assert ".txt" in str(error)  # noqa: PT017
    else:
        assert all(0 <= system["eer"] <= 1 for system in metrics["systems"].values())


@pytest.mark.parametrize(
    ("pattern", "trials"),
    [
        ("bob_2col/*", 1000),
        ("bob_4col/dev*", 910),
        ("bob_4col/scores*", 2000),
        ("bob_5col/*", 910),
        ("pyeer/*", 3799),
    ],
)
def test_reads_files_of_bob_and_pyeer(data, pattern, trials):
    (system,) = measure((data / "score-formats").glob(pattern)).metrics["systems"].values()
    assert system["counts"]["genuine"] + system["counts"]["impostor"] == trials
    assert system["eer"] < 0.3


@pytest.fixture
def enable_small_blocks(monkeypatch):
    """Makes every file count as large, from then on."""

    def shrink_blocks():
        for module, name, value in [
            (streaming, "MIN_STREAMED_BYTES", 0),
            (reading, "PARQUET_BLOCK_ROWS", 2500),
            (reading, "TEXT_BLOCK_CHUNKS", 1),
            (delimited, "CHUNK_CHARACTERS", 1 << 17),
            (table_module, "BLOCK_TRIALS", 700),
        ]:
            monkeypatch.setattr(module, name, value)

    return shrink_blocks


def create_full_matrix(subject_count=100):
    reference, probe = np.indices((subject_count, subject_count)).reshape(2, -1)
    face, iris = np.random.default_rng(0).normal(size=(2, subject_count**2)) + 2 * (
        reference == probe
    )
    sides = {"reference": reference, "probe": probe}
    columns = {side: [f"{side} {n}" for n in numbers] for side, numbers in sides.items()}
    columns |= {f"{side}_subject": [f"s{n}" for n in numbers] for side, numbers in sides.items()}
    return pl.DataFrame(columns | {"face": np.where(face < -3, 999, face), "iris": -iris})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_streamed_file_gives_same_metrics_and_hash(tmp_path, enable_small_blocks, suffix):
    path = tmp_path / f"s.{suffix}"
    getattr(create_full_matrix(), f"write_{suffix}")(path)
    expected = measure(path).metrics
    fused = fuse(path, "logistic").scores
    enable_small_blocks()
    blocks = measure(path).metrics
    assert blocks["notes"][0].startswith("In a sample")
    for key in ("systems", "comparisons", "protocol"):
        assert blocks[key] == expected[key]
    data_hash = measure(create_full_matrix()).metrics["provenance"]["data_hash"]
    assert blocks["provenance"]["data_hash"] == expected["provenance"]["data_hash"] == data_hash
    assert fuse(path, "logistic").scores.equals(fused)


def test_error_in_later_block_names_its_line(tmp_path, enable_small_blocks):
    path = tmp_path / "s.csv"
    path.write_text(create_full_matrix().write_csv() + "a,b,c,d,oops,1\n")
    enable_small_blocks()
    with pytest.raises(InputError, match=r"s\.csv:10002: face is 'oops'"):
        measure(path)


def test_subsampled_impostors_give_similar_scores(monkeypatch):
    expected = fuse(create_full_matrix(), "logistic").scores["logistic"]
    monkeypatch.setattr(table_module, "MAX_TRAINING_TRIALS", 4000)
    sampled = fuse(create_full_matrix(), "logistic").scores["logistic"]
    assert 0 < (expected - sampled).abs().mean() < 0.4
    assert (
        fuse(create_full_matrix().reverse(), "logistic")
        .scores["logistic"]
        .reverse()
        .equals(sampled)
    )


SUBJECT_HEADER = "reference_subject,probe_subject,face"
SUBJECT_ROWS = format_trials("{a},{b},{score}")
TABLE_HEADER, TABLE_ROWS = TABLE_TEXT.split("\n", 1)


@pytest.mark.parametrize(
    ("text", "line", "reason"),
    [
        (f"{SUBJECT_HEADER}\nid,id,%\n{SUBJECT_ROWS}", 2, "a row of units"),
        (f"{TABLE_HEADER}\n,,0/1,[0-1]\n{TABLE_ROWS}", 2, "a row of units"),
        (f"{TABLE_HEADER}\n,,-,-\n{TABLE_ROWS}", 2, "a row of units"),
        (format_matrix().replace("\n", "\nunit,-,-,-,-,-,-\n", 1), 2, "a row without scores"),
        (f"{SUBJECT_HEADER}\n{SUBJECT_ROWS}Total,Total,7\n", 38, "a summary row"),
        (f"{SUBJECT_HEADER}\nMean:,-,0.3\n{SUBJECT_ROWS}", 2, "a summary row"),
        (f"{SUBJECT_HEADER}\n{SUBJECT_ROWS}Summe,-,{MATRIX.sum():.4f}\n", 38, "a summary row"),
        (f"{TABLE_TEXT}TOTAL,,6,{MATRIX.sum()}\nAverage,,0.17,0.3\n", 39, "a summary row"),
    ],
    ids=["units", "label units", "dashes", "matrix", "total", "mean first", "sum", "two summaries"],
)
def test_row_of_units_or_totals_is_left_out_and_listed(write_files, text, line, reason):
    (path,) = write_files(s=text)
    metrics = measure(path).metrics
    assert (metrics["protocol"]["genuine"], metrics["protocol"]["impostor"]) == (6, 30)
    assert [system["eer"] for system in metrics["systems"].values()] == [ROC.eer]
    entry = {"name": f"line {line}", "file": str(path), "reason": reason}
    assert entry in metrics["columns"]["left_out"]


def test_rejects_first_row_that_may_be_units_or_a_trial(write_files):
    with pytest.raises(InputError, match=r"s\.txt:2: .*If it is a row of units"):
        measure(write_files(s=f"{SUBJECT_HEADER}\nname,name,-\n{SUBJECT_ROWS}"))


def test_trials_that_resemble_units_or_totals_are_kept(write_files):
    text = f"{SUBJECT_HEADER}\nann,bo,\n{SUBJECT_ROWS}Sum,Sum,2.5\nSum,ann,0.1\n"
    assert len(load_scores(write_files(s=text)).table) == 39


def test_matrix_summaries_on_both_axes_are_left_out(write_files):
    text = format_matrix(np.pad(MATRIX, (0, 2), constant_values=9), [*NAMES, "Total", "Mean"])
    assert len(load_scores(write_files(s=text)).table) == 36


def test_round_outlier_of_training_range_is_a_failure_code():
    assert find_unseen_codes(np.array([255.0, 120, -1]), 0, 100).tolist() == [True, False, True]
