"""Running a task in another process: one on this machine, or a cluster's worker."""

import pickle
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from multibio.contracts.errors import PluginError
from multibio.graphs.catalog import Catalog

CACHED_FUNCTION_COUNT = 8
"""Concurrent graphs take turns on a worker, each with functions of its own."""


class UnloadableTaskError(PluginError):
    """A task, or its result, cannot be passed between the processes."""


def run_pickled_task(
    plugins: tuple[Path, ...], pickled_item: bytes, pickled_function: bytes
) -> Any:
    """The arguments are pickled, because a worker can load them only after the plugin files."""
    try:
        _load_catalog(plugins)
        item = pickle.loads(pickled_item)
        function = _load_function(pickled_function)
    except ImportError as error:
        raise UnloadableTaskError(f"a worker of the cluster lacks a plugin: {error}") from error
    except Exception as error:
        raise UnloadableTaskError(f"a worker cannot load its task: {error!r}") from error
    _limit_blas_threads()
    return function(item)


@cache
def _limit_blas_threads() -> None:
    """Use one thread, as the client does, since their number can change a sum's rounding."""
    threadpool_limits(1, "blas")


_load_catalog = cache(Catalog)
_load_function = lru_cache(CACHED_FUNCTION_COUNT)(pickle.loads)
