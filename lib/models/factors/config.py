"""Settings that DHE and CIESS share."""

from typing import Literal

from pydantic import Field

from sidflow.lib.models.common.config import Minutes
from sidflow.lib.settings import Settings


class FactorConfig(Settings):
    width: int = Field(32, ge=1, le=255, description="Dimensions of a full table's vectors.")
    backbone: Literal["mf", "gmf", "mlp", "ncf", "lightgcn", "ngcf"] = Field("mf", description="What scores a pair.")
    loss: Literal["softmax", "bce", "bpr"] = Field("softmax", description="`bce` has four negatives, `bpr` one.")
    epochs: int = Field(20, ge=1, description="Passes of a table over the pairs; with a graph, at most six steps each.")
    minutes: Minutes = 2
    max_steps: int | None = Field(
        None, ge=1, description="Most steps of a table. By default, only `minutes` limits them."
    )
    learning_rate: float = Field(0.03, gt=0, description="Of a table, at its peak.")
    l2: float | None = Field(
        None, ge=0, description="On each pair's squared lengths: 0.1 to 0.25 for a softmax of products, else 0.002."
    )
