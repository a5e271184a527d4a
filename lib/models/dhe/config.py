"""Settings of DHE."""

from typing import Literal

from pydantic import Field

from sidflow.lib.models.factors.config import FactorConfig


class DheConfig(FactorConfig):
    """Deep hash embeddings: a network in place of each table."""

    backbone: Literal["gmf", "mlp"] = Field("gmf", description="What scores a pair.")
    budget: float = Field(
        0.25, gt=0, description="A share of a full table's bytes; or if over 1, a number of parameters, with no codes."
    )
    hashes: int = Field(1024, ge=2, le=8192, multiple_of=2, description="Length of the encoding.")
    encoding: Literal["uniform", "gaussian"] = Field("uniform", description="Distribution of its values.")
    blocks: int = Field(5, ge=1, le=32, description="Of Linear, BatchNorm and Mish.")
    side_features: bool = Field(True, description="Also read items' text, and users' profiles and what they chose.")
    codes: bool = Field(True, description="Spend part of the budget on each id's vector in a full table, in 4 bits.")
    distil: int | None = Field(
        None,
        ge=0,
        description="Passes that imitate a full table: 40 with side features, 10 with only codes, else 350.",
    )
    baselines: bool = Field(
        True, description="Compare with other ways to spend the budget, when training from nothing."
    )
