"""Training in every process of a `torch.distributed` group at once, if this process is in one."""

from typing import Any

import torch
from torch import distributed, nn


def worker_count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def agreed(*values: float) -> list[float]:
    """The first worker's, so that all take the same turn."""
    if worker_count() == 1:
        return list(values)
    shared = torch.tensor(values, dtype=torch.float64)
    distributed.broadcast(shared, 0)
    return shared.tolist()


class _WithEmbeddings(nn.Module):
    """DDP expects a sparse gradient only for the weight of an `nn.Embedding`, so each sparse table gets one."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.tables = nn.ModuleList()  # first, since a parameter goes by the first module that has it
        for table in model.modules():
            if getattr(table, "sparse", False):
                embedding = nn.Embedding(0, 0, sparse=True)
                embedding.weight = table.get_parameter("weight")
                self.tables.append(embedding)
        self.model = model

    def forward(self, batch: Any) -> Any:
        return self.model(batch)


def shared(model: nn.Module) -> nn.Module:
    """The model, whose gradients are averaged over the workers. They all start from the first one's weights."""
    if worker_count() == 1:
        return model
    wrapped = _WithEmbeddings(model)
    return nn.parallel.DistributedDataParallel(wrapped, broadcast_buffers=False, find_unused_parameters=True)
