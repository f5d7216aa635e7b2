"""Returning freed memory to the operating system."""

import ctypes
import gc
import platform


def release_free_memory() -> None:
    """glibc keeps the freed arrays of each thread's heap, which can be gigabytes after training."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
