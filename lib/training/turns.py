"""Jobs that take turns, where a slow one does not keep the rest waiting."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue


def in_turns[Result](jobs: Sequence[tuple[Callable[[], Result], float]]) -> list[Result]:
    """Run each `(job, seconds)` in order, in this thread. When one outlasts its seconds, the rest go on in another."""
    waiting: SimpleQueue[int] = SimpleQueue()
    results: dict[int, Result] = {}
    timers: list[threading.Timer] = []

    def work() -> None:
        while True:
            try:
                number = waiting.get_nowait()
            except Empty:
                return
            job, seconds = jobs[number]
            timer = threading.Timer(seconds, contextvars.copy_context().run, [work])
            timer.daemon = True  # Ctrl-C must not wait for it
            timer.start()
            timers.append(timer)
            try:
                results[number] = job()
            finally:
                timer.cancel()

    for number in range(len(jobs)):
        waiting.put(number)
    work()
    for timer in timers:  # the list grows while other threads work
        timer.join()
    return [results[number] for number in range(len(jobs))]
