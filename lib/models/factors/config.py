"""Settings that DHE and CIESS share."""

from typing import Literal

from pydantic import Field

from sidflow.lib.settings import Settings


class FactorConfig(Settings):
    width: int = Field(32, ge=1, le=255, description="Dimensions of a full table's vectors.")
    backbone: Literal["mf", "gmf", "mlp", "ncf", "lightgcn", "ngcf"] = Field("mf", description="What scores a pair.")
    loss: Literal["softmax", "bce", "bpr"] = Field("softmax", description="`bce` has four negatives, `bpr` one.")
    epochs: int = Field(20, ge=1, description="Passes of a table over the pairs; with a graph, at most six steps each.")
    max_steps: int = Field(4000, ge=1, description="Most training steps of a table.")
    learning_rate: float = Field(0.03, gt=0, description="Of a table, at its peak.")
    l2: float | None = Field(
        None, ge=0, description="On each pair's squared lengths: 0.1 for a softmax of products, else 0.002."
    )
