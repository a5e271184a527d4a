"""When freed memory goes back to the system: between a run's steps, and not between a training's."""

import ctypes
import gc

import psutil
import pyarrow as pa

WORTH_IT_FROM = 3 << 29  # resident bytes. A collection takes about half a second.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's options


def reuse_freed_memory() -> None:
    """Else glibc hands a batch's tensors back after each step, and faulting them in again takes a fifth of it."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        set_option(M_TRIM_THRESHOLD, 256 << 20)


def release_memory() -> None:
    """So that a run's peak is that of its largest step, and not of all of them together."""
    memory = psutil.Process().memory_info()
    if memory.rss - getattr(memory, "shared", 0) < WORTH_IT_FROM:  # libraries and mapped files cannot be collected
        return
    gc.collect()
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps what each thread has freed
        trim(0)
