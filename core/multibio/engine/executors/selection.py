"""Opening the workers of a job that may be large."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import copy

from multibio.engine.executors.processes import ProcessPool
from multibio.engine.executors.threads import Workers
from multibio.graphs.catalog import Catalog
from multibio.toolkit.library_settings import SINGLE_OPENCV_THREAD


@contextmanager
def open_workers(threads: Workers, catalog: Catalog, scheduler: str | None) -> Iterator[Workers]:
    """Yield `threads` with worker processes or, with a `scheduler` address, a cluster."""
    with ExitStack() as stack:
        workers = copy(threads)
        if scheduler:
            from multibio.engine.executors.cluster import Cluster

            settings = threads.count, threads.progress, catalog.files, threads.device
            workers = Cluster(scheduler, *settings)
        elif threads.count > 1 and threads.device == "cpu":
            processes = stack.enter_context(closing(ProcessPool(threads.count, catalog.files)))
            workers.wrap_extraction = processes.wrap_function
        with workers, SINGLE_OPENCV_THREAD:  # the workers occupy every core already
            yield workers
