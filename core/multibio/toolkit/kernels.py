"""Decorators that compile loops with numba, and cache the machine code between runs."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import config, njit
from numba.core import event
from numba.extending import register_jitable

from multibio.toolkit.directories import get_cache_directory

COMPILING_WARNING = "Compiling for this machine. Later runs start sooner."
NO_CACHE_WARNING = (
    "Compiled code cannot be cached, so every run compiles it again. To cache it, set "
    "NUMBA_CACHE_DIR to a writable directory."
)

_kernel_dispatchers: set[Any] = set()


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """numba's `njit` with `options`. It releases the GIL, and is cached if that is possible."""

    def create_dispatcher(function: Callable[..., Any]) -> Any:
        dispatcher = njit(nogil=True, no_cfunc_wrapper=True, **options)(function)
        try:
            _enable_caching(dispatcher)
        except RuntimeError:  # a read-only install, and a user with no home directory
            _warn_once(NO_CACHE_WARNING)
        _kernel_dispatchers.add(dispatcher)
        return dispatcher

    return create_dispatcher


def inner_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """For a function that only kernels call. It compiles faster, and is cached with them."""
    return register_jitable(no_cfunc_wrapper=True, **options)


def _enable_caching(dispatcher: Any) -> None:
    """Cache in multibio's directory unless NUMBA_CACHE_DIR is set. numba reads it only here."""
    user_directory = config.CACHE_DIR
    config.CACHE_DIR = user_directory or str(get_cache_directory() / "numba")
    try:
        dispatcher.enable_caching()
    finally:
        config.CACHE_DIR = user_directory


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("multibio").warning(message)


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Explains the delay when one of multibio's kernels is compiled."""

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] in _kernel_dispatchers:
            _warn_once(COMPILING_WARNING)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompilationListener())
