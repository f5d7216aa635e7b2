import json
from collections import Counter

import numpy as np
import pytest

import multibio
from multibio import Roc, TrainingError, Trials
from multibio_cascade.bounds import estimate_tail_quantile
from multibio_cascade.selector import Cascade

GRAPH_YAML = """
graphs:
  in-turn:
    inputs: [a, b]
    nodes:
      both:   {graph: both}
      chosen: {selector: cascade, from: [both.first, both.second]}
    output: chosen
"""


class CountingTrials(Trials):
    """Precomputed scores. `request_counts` records how many of each source are requested."""

    def __init__(self, table, request_counts):
        self.table = table
        self.request_counts = request_counts

    @property
    def sources(self):
        return self.table.shape[1]

    def __len__(self):
        return len(self.table)

    def __getitem__(self, selection):
        return CountingTrials(self.table[selection], self.request_counts)

    def score(self, source):
        self.request_counts[source] += len(self)
        return self.table[:, source]


def draw_scores(
    genuine_count=1000, impostor_count=20_000, separations=(4, 3, 4), missing_rate=0.0, seed=0
):
    rng = np.random.default_rng(seed)
    genuine = np.arange(genuine_count + impostor_count) < genuine_count
    scores = rng.normal(size=(len(genuine), len(separations))) + np.outer(genuine, separations)
    scores[rng.random(scores.shape) < missing_rate] = np.nan
    return scores, genuine


@pytest.fixture(scope="module")
def cascade(fit_component):
    return fit_component(Cascade(), *draw_scores())


def test_source_runs_only_for_undecided_trials(cascade):
    scores, genuine = draw_scores(seed=1)
    request_counts = Counter()
    branches = cascade.select(CountingTrials(scores, request_counts)).details["branch"]
    assert request_counts == {source: (branches >= source).sum() for source in range(3)}
    assert (branches[genuine] == 0).mean() > 0.2
    assert (branches[~genuine] == 0).mean() > 0.2


def test_early_stopping_loses_little_accuracy(cascade):
    scores, genuine = draw_scores(5000, 50_000, seed=1)
    optimal_gar = Roc(scores @ [4, 3, 4], genuine).gar(1e-3)
    assert Roc(cascade.select(Trials.of(scores)).score, genuine).gar(1e-3) > optimal_gar - 0.003


@pytest.mark.parametrize("missing_sources", [(), (0,), (1,), (0, 1)])
def test_impostors_are_not_accepted_early_with_missing_sources(fit_component, missing_sources):
    separations = (5, 1, 2, 3)
    cascade = fit_component(Cascade(), *draw_scores(separations=separations))
    scores, _ = draw_scores(0, 100_000, separations, seed=2)
    scores[:, missing_sources] = np.nan
    result = cascade.select(Trials.of(scores))
    assert ((result.details["branch"] < 3) & (result.score > 0)).sum() <= 1


@pytest.mark.parametrize(("genuine_count", "impostor_count"), [(2, 4), (6, 30), (20, 200)])
def test_small_training_sets_widen_the_bounds(fit_component, genuine_count, impostor_count):
    scores, genuine = draw_scores(2000, 20_000, seed=99)
    false_accept_rates = []
    for seed in range(10):
        cascade = fit_component(Cascade(), *draw_scores(genuine_count, impostor_count, seed=seed))
        json.dumps(cascade.describe(), allow_nan=False)
        result = cascade.select(Trials.of(scores))
        assert Roc(result.score, genuine).eer < 0.02
        is_accepted_early = (result.details["branch"] < 2) & (result.score > 0)
        false_accept_rates.append(is_accepted_early[~genuine].mean())
    assert np.mean(false_accept_rates) < 5e-5


def test_missing_score_is_no_evidence(fit_component):
    cascade = fit_component(Cascade(), *draw_scores(missing_rate=0.3))
    nan = np.nan
    result = cascade.select(
        Trials.of([[nan, nan, nan], [2.5, nan, nan], [nan, nan, 6], [nan, nan, -1], [nan, 9, 0]])
    )
    assert result.details["branch"].tolist() == [-1, 0, 2, 2, 1]
    assert np.isnan(result.score[0])
    assert result.score[1] == pytest.approx(4 * 2.5 - 8, abs=0.5)  # the Gaussians' true LLR
    assert result.score[3] < 0 < result.score[2]


def test_trains_on_sources_that_share_no_trial(fit_component):
    scores, genuine = draw_scores(separations=(4, 4))
    scores[::2, 0] = scores[1::2, 1] = np.nan
    cascade = fit_component(Cascade(), scores, genuine)
    assert Roc(cascade.select(Trials.of(scores)).score, genuine).eer < 0.03


def test_rejects_source_without_training_scores(fit_component):
    scores, genuine = draw_scores(50, 500)
    scores[:, 1] = np.nan
    with pytest.raises(TrainingError, match="no training scores"):
        fit_component(Cascade(), scores, genuine)


def test_score_is_independent_of_batch_and_storage(cascade):
    scores, _ = draw_scores(30, 30, missing_rate=0.2, seed=3)
    state = json.loads(json.dumps(cascade.state, default=np.ndarray.tolist))
    restored = Cascade().with_state(state)
    single_scores = [restored.select(Trials.of([row])).score[0] for row in scores]
    np.testing.assert_array_equal(single_scores, cascade.select(Trials.of(scores)).score)


def test_tail_quantile_is_exceeded_at_its_rate_for_exponential_values():
    rng = np.random.default_rng(0)
    levels = [
        estimate_tail_quantile(rng.exponential(size=100), np.ones(100), 0.005) for _ in range(2000)
    ]
    assert np.exp(-np.array(levels)).mean() == pytest.approx(0.005, rel=0.15)


def test_graph_skips_the_second_matcher_for_decided_trials(
    tmp_path, write_vector_manifest, request
):
    (tmp_path / "graph.yaml").write_text(GRAPH_YAML)
    tests_directory = request.config.rootpath / "tests"
    registry = multibio.Registry(
        [tests_directory / "toys.yaml", tmp_path / "graph.yaml"], [tests_directory / "toys.py"]
    )

    def remove_first_input(row):
        if row["take"] == "0":
            row["a"] = None

    manifest = write_vector_manifest(30, 5, 0.3, remove_first_input)
    result = multibio.evaluate("in-turn", manifest, registry=registry)
    system = result.metrics["systems"]["in-turn"]
    first_branch, second_branch = system["branches"]["chosen"].values()
    assert system["eer"] < 0.02
    assert result.scores["in-turn"].null_count() == 0
    assert first_branch["impostor"] > 0.3
    assert second_branch["genuine"] >= 0.4  # the trials that lack the first input
