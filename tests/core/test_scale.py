"""Blocks, the memory budget, the cache and the cluster change no result."""

import os
import shutil
import signal
import time
from pathlib import Path
from threading import Event

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from multibio import InputError, Registry, evaluate
from multibio.datasets import pairs
from multibio.engine import comparisons, output_store, sample_training
from multibio.metrics import trial_set


def pop_extraction_count(toys):
    count = sum(count for key, count in toys.call_counts.items() if key[0] in ("extract", "double"))
    toys.call_counts.clear()
    return count


@pytest.mark.parametrize("roles", [False, True])
def test_block_size_and_memory_budget_do_not_change_results(
    write_vector_manifest, registry, monkeypatch, roles, tmp_path
):
    def assign_role(row):
        row["role"] = "reference" if row["take"] == "0" else "probe"

    path = write_vector_manifest(edit=assign_role if roles else None)
    expected = evaluate("dsm-pair,selected", path, registry=registry, by="take", cost=False)
    for module, name, value in [
        (pairs, "BLOCK_SIDE_SAMPLES", 7),
        (comparisons, "TEMPLATES_PER_TILE", 5),
        (output_store, "MEMORY_BUDGET_BYTES", 500),
        (trial_set, "MAX_IN_MEMORY_TRIAL_COUNT", 10),
    ]:
        monkeypatch.setattr(module, name, value)
    blocks = evaluate("dsm-pair,selected", path, registry=registry, by="take", cost=False)
    assert len(list(blocks.tables())) > 4
    blocks.save(tmp_path / "out", "parquet")
    saved = pl.read_parquet(tmp_path / "out/scores.parquet")
    assert_frame_equal(expected.scores, saved, check_row_order=False, check_exact=True)
    assert expected.metrics == blocks.metrics


def test_subsampled_training_impostors_give_similar_scores(
    write_vector_manifest, registry, monkeypatch
):
    path = write_vector_manifest(subjects=60)
    expected = evaluate("normalised", path, registry=registry)
    monkeypatch.setattr(sample_training, "MAX_TRAINING_TRIALS", 1500)
    sampled = evaluate("normalised", path, registry=registry)
    assert np.corrcoef(expected.scores["normalised"], sampled.scores["normalised"])[0, 1] > 0.98
    trained = sampled.metrics["systems"]["normalised"]["at_fmr"]["0.01"]["trained"]
    assert trained["lowest_supported_fmr"] == pytest.approx(3 / 1500, rel=0.1)


def test_cached_run_extracts_only_changed_samples(write_vector_manifest, registry, toys, tmp_path):
    path = write_vector_manifest()
    cache = tmp_path / "cache"
    np.save(tmp_path / "s1_1a.npy", np.zeros(8))

    def run_cached(graph="both", **settings):
        result = evaluate(graph, path, registry=registry, cache=cache, settings=settings)
        return result, pop_extraction_count(toys)

    first, cold_count = run_cached()
    second, warm_count = run_cached()
    assert (cold_count, warm_count) == (320, 0)
    assert first.scores.equals(second.scores)
    assert first.metrics == second.metrics
    assert run_cached("dsm-pair")[1] == 0
    np.save(tmp_path / "s1_0a.npy", np.ones(8))
    assert run_cached()[1] == 2
    assert run_cached(**{"first.score.last": 7})[1] == 160
    assert {entry.stat().st_mode & 0o077 for entry in [cache, *cache.iterdir()]} == {0}


def test_cache_is_invalidated_by_code_and_training_data(
    write_vector_manifest, registry, toys, tmp_path
):
    plugin = shutil.copy(toys.__file__, tmp_path / "copy.py")
    path = write_vector_manifest()

    def compute_scores(cache):
        copied_registry = Registry([Path(toys.__file__).with_suffix(".yaml")], [plugin])
        return evaluate("point,memoriser", path, registry=copied_registry, cache=cache).scores

    compute_scores(tmp_path / "cache")
    plugin.write_text(plugin.read_text().replace("2 * image.data", "image.data**3"))
    np.save(tmp_path / "s0_0a.npy", np.ones(8))
    assert compute_scores(tmp_path / "cache").equals(compute_scores(None))


def test_interrupted_run_resumes_from_cache(write_vector_manifest, registry, toys, tmp_path):
    def raise_interrupt(label, done, total):
        if "point" in label:
            raise KeyboardInterrupt

    path = write_vector_manifest(subjects=80)
    with pytest.raises(KeyboardInterrupt):
        evaluate(
            "point",
            path,
            registry=registry,
            cache=tmp_path / "cache",
            progress=raise_interrupt,
            workers=1,
        )
    time.sleep(0.2)
    pop_extraction_count(toys)
    evaluate("point", path, registry=registry, cache=tmp_path / "cache")
    assert 0 < pop_extraction_count(toys) < 2 * 320


@pytest.fixture(scope="module")
def single_worker_scores(synthetic_manifest):
    return evaluate("lbp", synthetic_manifest, workers=1).scores


def test_cluster_gives_same_scores_when_worker_dies(
    synthetic_manifest, write_vector_manifest, registry, single_worker_scores
):
    from distributed import LocalCluster

    killed = Event()
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False},
    ) as cluster:

        def kill_worker(label, done, total):
            if "lbp" in label and not killed.is_set():
                killed.set()
                os.kill(cluster.workers[0].pid, signal.SIGKILL)

        remote = evaluate(
            "lbp", synthetic_manifest, scheduler=cluster.scheduler_address, progress=kill_worker
        )
        assert cluster.scheduler.n_tasks > 4
        from_file = evaluate(
            "both", write_vector_manifest(), registry=registry, scheduler=cluster.scheduler_address
        )
    assert from_file.scores.equals(
        evaluate("both", write_vector_manifest(), registry=registry).scores
    )
    assert killed.is_set()
    assert_frame_equal(remote.scores, single_worker_scores, check_exact=True)


def test_worker_count_does_not_change_scores(synthetic_manifest, single_worker_scores):
    scores = evaluate("lbp", synthetic_manifest, workers=2).scores
    assert_frame_equal(scores, single_worker_scores, check_exact=True)


def test_detects_copies_of_a_sample(write_vector_manifest, registry, tmp_path):
    path = write_vector_manifest()
    for source, copy in [("s1_0a", "s1_1a"), ("s3_0a", "s0_0a")]:
        shutil.copy(tmp_path / f"{source}.npy", tmp_path / f"{copy}.npy")
    result = evaluate("point,both", path, registry=registry)
    assert result.scores.filter(pl.col("point").is_null()).select("reference", "probe").rows() == [
        ("s1_0a.npy", "s1_1a.npy")
    ]
    assert result.scores["both"].null_count() == 0
    leak_note, self_comparison_note = result.metrics["notes"]
    assert all(text in leak_note for text in ("s0_0a.npy", "s3_0a.npy", "left out of training"))
    assert all(text in self_comparison_note for text in ("s1_0a.npy", "s1_1a.npy", "no score"))

    def reuse_files(row):
        row["a"] = f"s{int(row['subject'][1:]) // 2}_{row['take']}a.npy"

    with pytest.raises(InputError, match="same a image as a test sample"):
        evaluate("point", write_vector_manifest(edit=reuse_files), registry=registry)
