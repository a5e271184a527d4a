"""Handing freed memory back, so that a run's peak is that of its largest step and not of all of them together."""

import ctypes
import gc

import psutil
import pyarrow as pa

WORTH_IT_FROM = 3 << 29  # resident bytes. A collection takes about half a second.


def release_memory() -> None:
    if psutil.Process().memory_info().rss < WORTH_IT_FROM:
        return
    gc.collect()
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps what each thread has freed
        trim(0)
