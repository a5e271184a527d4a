"""The runner that works on Spark's executors."""

import logging
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import psutil
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark import BarrierTaskContext
from pyspark.errors import PySparkException

from sidflow.lib.arrays import Array
from sidflow.lib.errors import InputError
from sidflow.lib.quantize.group import ProcessGroup
from sidflow.lib.sids.ledger import NeedsAllItemsError
from sidflow.runners import Key, Source, scattered
from sidflow.spark.session import Cluster
from sidflow.storage import store

logger = logging.getLogger(__name__)
WAIT_FOR_PEERS = timedelta(minutes=30)  # for the slowest member to reach a sum; a dead one is noticed at once


class _GlooGroup:
    def __init__(self, size: int) -> None:
        self.size = size

    def total(self, array: Array) -> Array:
        import torch

        tensor = torch.tensor(array)
        torch.distributed.all_reduce(tensor)
        return tensor.numpy()


def _interface_towards(host: str) -> str | None:
    """The network interface by which this machine reaches that one."""
    family, kind, _, _, address = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)  # it sends nothing
        own = probe.getsockname()[0]
    return next((name for name, known in psutil.net_if_addrs().items() if own in (a.address for a in known)), None)


def _as_member[Result](function: Callable[[int, ProcessGroup], Result]) -> Iterator[Result]:
    from torch import distributed
    from torch.distributed import TCPStore  # type: ignore[attr-defined]

    task = BarrierTaskContext.get()
    rank = task.partitionId()
    members = task.getTaskInfos()
    host = members[0].address.rpartition(":")[0]
    if interface := _interface_towards(host):  # left alone, gloo takes the host name's address, often a loopback one
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    if gpus := task.resources().get("gpu"):
        import torch

        torch.cuda.set_device(int(gpus.addresses[0]) % torch.cuda.device_count())
    listener = socket.create_server((host, 0)) if rank == 0 else None
    port = int(task.allGather(str(listener.getsockname()[1] if listener else 0))[0])
    descriptor = listener.detach() if listener else None
    meeting = TCPStore(host, port, len(members), rank == 0, timedelta(minutes=2), master_listen_fd=descriptor)
    distributed.init_process_group("gloo", store=meeting, rank=rank, world_size=len(members), timeout=WAIT_FOR_PEERS)
    try:
        result = function(rank, _GlooGroup(len(members)))
        distributed.barrier()
    finally:
        distributed.destroy_process_group()
    if rank == 0:
        yield result


def _caught[Result](function: Callable[..., Result], *arguments: Any) -> Result | Exception:
    """Return an error that a retry cannot mend, so that the driver gets it as it is, not as a Java stack trace."""
    try:
        return function(*arguments)
    except (InputError, NeedsAllItemsError) as error:
        return error


def _raised(results: list[Any]) -> list[Any]:
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


class SparkRunner:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def _spread(self, items: Sequence[Any]) -> Any:
        partitions = max(1, min(len(items), 4 * self.cluster.wait_for_slots()))
        return self.cluster.session.sparkContext.parallelize(items, partitions)

    def map[Item, Result](
        self, function: Callable[[int, Item], Result], items: Sequence[Item], label: str
    ) -> list[Result]:
        return _raised(self._spread(list(enumerate(items))).map(lambda pair: _caught(function, *pair)).collect())

    def grouped[Result](
        self, function: Callable[..., Result], key: Key, sources: Sequence[Source], buckets: int, label: str
    ) -> list[Result]:
        empty = [Source([], source.layout) for source in sources]

        def scatter(job: tuple[int, int, store.Piece]) -> Iterator[tuple[int, Any]]:
            order, number, piece = job
            for bucket, part in scattered(piece.read(empty[number].layout.names), key, buckets):
                yield bucket, (order, number, part)

        def gather(bucket: int, pairs: Iterable[tuple[int, Any]]) -> Iterator[Any]:
            parts: list[tuple[int, int, pa.Table]] = sorted((part for _, part in pairs), key=lambda part: part[0])
            tables = [
                source.joined([table for _, n, table in parts if n == number]) for number, source in enumerate(empty)
            ]
            del parts
            yield _caught(function, bucket, *tables)

        pieces = [(number, piece) for number, source in enumerate(sources) for piece in source.pieces]
        spread = self._spread([(order, *job) for order, job in enumerate(pieces)]).flatMap(scatter)
        return _raised(spread.partitionBy(buckets, int).mapPartitionsWithIndex(gather).collect())

    def together[Result](self, function: Callable[[int, ProcessGroup], Result], sharing: int = 1) -> Result:
        """Run as a barrier stage, and once more on the executors that remain if it fails. Spark does not retry one."""
        try:
            return self._barrier(function, sharing)
        except (Py4JJavaError, PySparkException) as error:
            cause = str(getattr(error, "java_exception", error)).splitlines()[0]
            logger.warning("The distributed step failed, and starts over once (%s)", cause)
            return self._barrier(function, sharing, after_failure=True)

    def _barrier[Result](
        self, function: Callable[[int, ProcessGroup], Result], sharing: int, after_failure: bool = False
    ) -> Result:
        cluster = self.cluster
        cluster.slots_needed = size = max(1, cluster.wait_for_slots(again=after_failure) // sharing)
        try:
            members = cluster.session.sparkContext.parallelize(range(size), size).barrier()
            return members.mapPartitions(lambda _: _as_member(function)).collect()[0]
        finally:
            cluster.slots_needed = 1
