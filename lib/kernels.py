"""Compiling kernels and running them on all cores.

Kernels release the GIL and run on a plain thread pool. numba's own parallel mode would compile for longer,
and would reset the thread counts of torch and faiss.

A first run waits for the compiler. Assigning to a slice, `np.where`, `max` of an array and each kind of sort cost it
up to two seconds each, so kernels use a loop, or leave that step to their caller.
"""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, cast

import numba
import numpy as np

from sidflow.lib.progress import progress

# Multiply-adds that take about as long as waking a thread.
WORK_PER_THREAD = 12_000_000
ZERO: Any = np.int64(0)  # numba would compile a kernel once more for a literal 0
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,  # nothing calls a kernel through a C pointer, and the wrapper takes time to compile
}
_thread = threading.local()
_sharing_out = threading.Lock()


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    try:
        return numba.njit(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:  # numba has nowhere to write, so each process compiles for itself
        return numba.njit(**_OPTIONS, **options)(function)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function, letting its sums be reordered so that they vectorise. NaN keeps its meaning."""
    return cast(Function, _compiled(function))


def inner_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """One that allocates nothing. It counts no references to its arrays, which can cost more than its own work."""
    return cast(Function, _compiled(function, _nrt=False))


def thread_count() -> int:
    """The cores that this process may use, or OMP_NUM_THREADS, which Spark sets to a task's cores."""
    if getattr(_thread, "is_worker", False):
        return 1
    return int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or numba.config.NUMBA_NUM_THREADS)


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:  # one for each process: threads do not survive a fork
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="sidflow")


def in_parallel(function: Callable[..., None], count: int, work: float, *arguments: Any) -> None:
    """Call `function(start, stop, *arguments)` on ranges that cover `range(count)`.

    `work` is the cost of the whole, in 8-bit multiply-adds: small jobs stay on the calling thread.
    """
    if work < 2 * WORK_PER_THREAD:
        function(0, count, *arguments)
        return
    threads = max(1, min(thread_count(), count, int(work / WORK_PER_THREAD)))
    edges = [count * thread // threads for thread in range(threads + 1)]
    others = [_pool(os.getpid()).submit(function, edges[i], edges[i + 1], *arguments) for i in range(1, threads)]
    function(0, edges[1], *arguments)
    for other in others:
        other.result()


def on_each_core[Job, Result](function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """Run jobs side by side, each on one thread. Left alone, the pools of faiss, torch and the BLAS would each take
    all cores for a moment, and then spin on them. The first job goes alone, so that it may fill caches."""
    if len(jobs) < 3 or thread_count() == 1:
        return [function(job) for job in jobs]
    return [function(jobs[0]), *side_by_side(function, jobs[1:])]


def side_by_side[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], most: int | None = None, label: str = ""
) -> list[Result]:
    """As `on_each_core`, with all the jobs alike, and at `most` that many at once. A `label` shows the progress."""
    shown = progress(jobs, label) if label else jobs
    if len(jobs) < 2 or thread_count() == 1 or not _sharing_out.acquire(blocking=False):
        return [function(job) for job in shown]
    from threadpoolctl import ThreadpoolController

    def start_worker() -> None:
        _thread.is_worker = True
        if torch := sys.modules.get("torch"):
            torch.get_num_threads()  # its first call in a thread would undo the limit
        libraries.limit(limits=1, user_api="openmp")  # this limit is the thread's own

    try:
        libraries = ThreadpoolController()
        threads = min(thread_count(), most or len(jobs))
        with libraries.limit(limits=1, user_api="blas"), ThreadPoolExecutor(threads, "sidflow", start_worker) as pool:
            return [result for _, result in zip(shown, pool.map(function, jobs), strict=True)]
    finally:
        _sharing_out.release()
