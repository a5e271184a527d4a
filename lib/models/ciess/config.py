"""Settings of CIESS."""

from typing import Annotated, Literal

from pydantic import Field

from sidflow.lib.models.common.config import ONE_OR_MORE, Minutes, Search
from sidflow.lib.models.factors.config import FactorConfig


class CiessConfig(FactorConfig):
    """A size for every user's and item's vector."""

    minutes: Minutes = 1
    width: int = Field(128, ge=2, le=255, description="The largest size.")
    backbone: Literal["mf", "lightgcn", "ngcf", "ncf"] = Field("lightgcn", description="What scores a pair.")
    sparsity: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], ONE_OR_MORE] = Field(
        [0.9], min_length=1, description="Share of a float32 table's bytes to save. Of several, the first is published."
    )
    precision: Literal["int8", "float32"] = Field("int8", description="Of the stored values.")
    search: Search = "auto"
    grid: bool = Field(True, description="Try fixed shapes first, and start the actors from the best.")
    episodes: int = Field(4, ge=1, description="Of the search, with the grid's. The paper has 30.")
    iterations: int = Field(8, ge=1, description="Trainings in an episode. The paper has 10.")
    walk: int = Field(5, ge=0, description="Random steps from each proposed size.")
    penalty: float = Field(0.4, ge=0, description="What a full size costs in the reward, where quality is at most 1.")
    finalists: int = Field(1, ge=1, description="Sets of sizes retrained: of the grid, and of the actors.")
    baselines: bool = Field(
        True, description="Also try random and popularity-ordered sizes, and pruning. Equal sizes always are."
    )

    @property
    def bits(self) -> int:
        return 8 if self.precision == "int8" else 32
