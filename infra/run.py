"""What every step of a run is handed."""

import uuid
from collections.abc import Collection
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

from sidflow.config import Config
from sidflow.erasure.turns import between_erasures
from sidflow.runners import LocalRunner, Runner, bucket_count
from sidflow.spark.session import Cluster
from sidflow.storage.leases import Lease
from sidflow.storage.memory import to_remember
from sidflow.storage.workspace import Workspace

DISTRIBUTE_FROM = 1 << 30  # bytes of vectors


class Run:
    def __init__(self, workspace: Workspace, flow: str = "") -> None:
        self.workspace = workspace
        self.flow = flow
        self.id = uuid.uuid4().hex
        self.at = workspace.at
        self.cluster = Cluster(self.config.spark)
        self._turn = ExitStack()

    @property
    def config(self) -> Config:
        return self.workspace.config

    def __enter__(self) -> Self:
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
        choice = self.config.spark.distribute
        if choice == "never" or (choice == "auto" and (4 * items * width < DISTRIBUTE_FROM or self.cluster.is_local)):
            return LocalRunner()
        from sidflow.spark.runner import SparkRunner

        return SparkRunner(self.cluster)

    def buckets(self, runner: Runner, size: float) -> int:
        """Enough that one fits in memory, and that every executor has one."""
        return max(bucket_count(size), 1 if isinstance(runner, LocalRunner) else self.cluster.wait_for_slots())
