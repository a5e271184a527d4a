"""What every step of a run is handed."""

import uuid
from collections.abc import Collection
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

from sidflow.config import Config
from sidflow.erasure.turns import between_erasures
from sidflow.lib.devices import choose_device, training_device
from sidflow.lib.kept import Kept
from sidflow.lib.ram import reuse_freed_memory
from sidflow.runners import LocalRunner, Runner, bucket_count
from sidflow.spark.session import Cluster
from sidflow.storage.leases import Lease
from sidflow.storage.memory import to_remember
from sidflow.storage.workspace import Workspace

DISTRIBUTE_FROM = 1 << 30  # bytes of vectors
DISTRIBUTE_EVENTS_FROM = 2_000_000
JOBS_AT_ONCE = 8  # on one machine, whatever its cores: each may take a gigabyte


class Run:
    def __init__(self, workspace: Workspace, flow: str = "") -> None:
        self.workspace = workspace
        self.flow = flow
        self.id = uuid.uuid4().hex
        self.at = workspace.at
        self.cluster = Cluster(self.config.spark)
        self.kept = Kept()
        self._turn = ExitStack()

    @property
    def config(self) -> Config:
        return self.workspace.config

    def __enter__(self) -> Self:
        choose_device(self.config.device)
        reuse_freed_memory()
        lease = Lease(self.workspace.root)
        self._turn.enter_context(between_erasures(self.workspace, lease))
        self.workspace.lease = lease
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.workspace.lease = None
        try:
            self.cluster.stop()
        finally:
            self._turn.__exit__(kind, error, trace)

    def settings_to_remember(self, sections: Collection[str]) -> dict[str, Any]:
        return to_remember(self.config, self.workspace.stated, sections)

    def runner(self, items: int = DISTRIBUTE_FROM, width: int = 512) -> Runner:
        """Executors, for a catalog too large for one process to be quick. A local master has no more cores to give."""
        return self._runner(4 * items * width >= DISTRIBUTE_FROM, LocalRunner())

    def events_runner(self, events: int, at_once: int = JOBS_AT_ONCE) -> Runner:
        """Likewise for a log. In this process, `at_once` jobs run side by side."""
        return self._runner(events >= DISTRIBUTE_EVENTS_FROM, LocalRunner(at_once))

    def training_runner(self, events: int) -> Runner:
        """A GPU here is worth more than executors that have none."""
        executors_have_gpus = "spark.task.resource.gpu.amount" in self.config.spark.conf
        if training_device().type == "cuda" and not executors_have_gpus:
            return LocalRunner()
        return self.events_runner(events)

    def _runner(self, is_large: bool, local: LocalRunner) -> Runner:
        choice = self.config.spark.distribute
        if choice == "never" or (choice == "auto" and (not is_large or self.cluster.is_local)):
            return local
        from sidflow.spark.runner import SparkRunner

        return SparkRunner(self.cluster)

    def buckets(self, runner: Runner, size: float) -> int:
        """Enough that one fits in memory, and that every executor has one."""
        return max(bucket_count(size), 1 if isinstance(runner, LocalRunner) else self.cluster.wait_for_slots())
