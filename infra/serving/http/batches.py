"""Requests that arrive while a model is busy are answered together, which costs little more than one of them."""

import queue
import threading
from collections import defaultdict
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from sidflow.serving.ranking import RankingModel

MOST_WAITING = 1000
LARGEST_BATCH = 64


class _Job(NamedTuple):
    model: RankingModel
    row: dict[str, Any]
    params: dict[str, Any]
    answer: Future[dict[str, Any]]


def _answer(jobs: list[_Job]) -> None:
    """All have one model and the same parameters."""
    try:
        found = jobs[0].model.predict([job.row for job in jobs], jobs[0].params)
    except Exception as error:
        if len(jobs) == 1:
            jobs[0].answer.set_exception(error)
            return
        for job in jobs:  # one bad request must not fail the others
            _answer([job])
        return
    for job, values in zip(jobs, found.to_numpy(), strict=True):
        job.answer.set_result(dict(zip(found.columns, values, strict=True)))


class Batcher:
    def __init__(self, workers: int) -> None:
        self._waiting: queue.Queue[_Job] = queue.Queue(MOST_WAITING)
        for _ in range(workers):
            threading.Thread(target=self._work, name="sidflow-batches", daemon=True).start()

    def submit(self, model: RankingModel, row: dict[str, Any], params: dict[str, Any]) -> Future[dict[str, Any]]:
        """Raises `queue.Full` when too many wait already."""
        job = _Job(model, row, params, Future())
        self._waiting.put_nowait(job)
        return job.answer

    def _answer_waiting(self) -> None:
        jobs = [self._waiting.get()]
        groups = defaultdict(list)
        with suppress(queue.Empty):
            while len(jobs) < LARGEST_BATCH:
                jobs.append(self._waiting.get_nowait())
        for job in jobs:
            if job.answer.set_running_or_notify_cancel():
                groups[id(job.model), *job.params.items()].append(job)
        for group in groups.values():
            _answer(group)

    def _work(self) -> None:
        while True:
            self._answer_waiting()
