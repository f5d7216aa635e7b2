"""`map_concurrently`, and results that do not depend on the number of threads."""

from threading import Barrier, Lock, get_ident

import pytest

import multibio
from multibio.toolkit.concurrency import map_concurrently, use_threads
from multibio.toolkit.inference import get_device, use_device

TIMEOUT_SECONDS = 30


def test_runs_on_the_calling_thread_outside_a_block():
    assert set(map_concurrently(lambda _: get_ident(), range(5))) == {get_ident()}


def test_items_run_at_once_in_the_callers_context_and_keep_their_order():
    barrier = Barrier(3, timeout=TIMEOUT_SECONDS)

    def wait_for_others(item):
        barrier.wait()
        return item, get_device()

    with use_threads(3), use_device("cuda"):
        for _ in range(2):  # the first call returns its threads
            assert map_concurrently(wait_for_others, "abc") == [(item, "cuda") for item in "abc"]


def test_nested_calls_under_a_shared_lock_finish():
    lock = Lock()

    def sum_squares(count):
        with lock:
            return sum(map_concurrently(lambda value: value**2, range(count)))

    with use_threads(3):
        sums = map_concurrently(sum_squares, range(40))
    assert sums == [count * (count - 1) * (2 * count - 1) // 6 for count in range(40)]


def test_max_thread_count_limits_one_call():
    with use_threads(8):
        assert set(map_concurrently(lambda _: get_ident(), range(20), 1)) == {get_ident()}


def test_error_of_the_first_failing_item_is_raised_and_later_items_are_skipped():
    barrier = Barrier(2, timeout=TIMEOUT_SECONDS)
    started_items = []

    def raise_error(item):
        started_items.append(item)
        barrier.wait()
        raise KeyError(item)

    with use_threads(2), pytest.raises(KeyError, match="0"):
        map_concurrently(raise_error, range(10))
    assert sorted(started_items) == [0, 1]


def test_evaluation_is_independent_of_the_worker_count(registry, write_vector_manifest):
    path = write_vector_manifest(subjects=30)
    graphs = ["both", "normalised", "selected", "dsm-pair"]
    single, multiple = (
        multibio.evaluate(graphs, path, registry=registry, workers=count, cost=False)
        for count in (1, 8)
    )
    assert single.scores.equals(multiple.scores)
    assert single.metrics["systems"] == multiple.metrics["systems"]
