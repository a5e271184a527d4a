"""SASRec and GRU4Rec, trained as our own models of histories are: with a softmax at every position."""

import torch
from torch import Tensor, nn

from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.config import SequenceConfig
from sidflow.lib.models.common.layers import transformer
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.sequential import Sequential


class SASRec(Sequential):
    def __init__(self, catalog: Catalog, log: Log, config: SequenceConfig) -> None:
        super().__init__(catalog, log, config)
        self.reader = transformer(config.width, config.layers, config.history, self.rate)

    def states(self, inputs: Tensor) -> Tensor:
        return self.reader(inputs)  # type: ignore[no-any-return]


class GRU4Rec(Sequential):
    def __init__(self, catalog: Catalog, log: Log, config: SequenceConfig) -> None:
        super().__init__(catalog, log, config)
        self.reader = nn.GRU(config.width, config.width, batch_first=True)
        self.output = nn.LayerNorm(config.width)

    def states(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):  # its steps are too small to gain from bf16
            return self.output(inputs + self.dropout(self.reader(inputs)[0]))  # type: ignore[no-any-return]
