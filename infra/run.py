"""What every step of a run is handed."""

from types import TracebackType
from typing import Self

from sidflow.runners import LocalRunner, Runner, bucket_count
from sidflow.spark.session import Cluster
from sidflow.storage.workspace import Workspace

DISTRIBUTE_FROM = 1 << 30  # bytes of vectors


class Run:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.config, self.at = workspace, workspace.config, workspace.at
        self.cluster = Cluster(self.config.spark)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.cluster.stop()

    def leave_inputs_to_others(self) -> None:
        """Another run has published since this one began. Take up its inputs and settings, so as not to undo them."""
        own = {key: value for key, value in self.workspace.stated.items() if key not in ("inputs", "events", "as_of")}
        self.workspace = Workspace(self.workspace.home, own)
        self.config = self.workspace.config

    def runner(self, items: int, width: int = 512) -> Runner:
        """Executors, for a catalog too large for one process to be quick. A local master has no more cores to give."""
        choice = self.config.spark.distribute
        if choice == "never" or (choice == "auto" and (4 * items * width < DISTRIBUTE_FROM or self.cluster.is_local)):
            return LocalRunner()
        from sidflow.spark.runner import SparkRunner

        return SparkRunner(self.cluster)

    def buckets(self, runner: Runner, size: float) -> int:
        """Enough that one fits in memory, and that every executor has one."""
        return max(bucket_count(size), 1 if isinstance(runner, LocalRunner) else self.cluster.wait_for_slots())
