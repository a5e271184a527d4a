"""Settings of the recommenders."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from sidflow.lib.ranking.config import SequenceConfig
from sidflow.lib.settings import Settings

Search = Annotated[
    Literal["auto", "always", "never"], Field(description="`auto` searches when there is no result to reuse.")
]
_ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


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


class DheConfig(FactorConfig):
    """Deep hash embeddings: a network in place of each table."""

    backbone: Literal["gmf", "mlp"] = Field("gmf", description="What scores a pair.")
    budget: float = Field(
        0.25, gt=0, description="Parameters, as a share of a full table's; or their number, if over 1."
    )
    hashes: int = Field(1024, ge=2, le=8192, multiple_of=2, description="Length of the encoding.")
    encoding: Literal["uniform", "gaussian"] = Field("uniform", description="Distribution of its values.")
    blocks: int = Field(5, ge=1, le=32, description="Of Linear, BatchNorm and Mish.")
    side_features: bool = Field(True, description="Also read items' text, and users' profiles and what they chose.")
    distil: int | None = Field(
        None, ge=0, description="Passes over the ids that imitate a full table: 350, or 40 with side features."
    )
    baselines: bool = Field(
        True, description="Compare with other ways to spend the budget, when training from nothing."
    )


class CiessConfig(FactorConfig):
    """A size for every user's and item's vector."""

    width: int = Field(128, ge=2, le=255, description="The largest size.")
    backbone: Literal["mf", "lightgcn", "ngcf", "ncf"] = Field("lightgcn", description="What scores a pair.")
    sparsity: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], _ONE_OR_MORE] = Field(
        [0.9], min_length=1, description="Share of the full table to leave out. Of several, the first is published."
    )
    search: Search = "auto"
    episodes: int = Field(4, ge=1, description="Each starts from full sizes. The paper has 30.")
    iterations: int = Field(8, ge=1, description="Trainings in an episode. The paper has 10.")
    walk: int = Field(5, ge=0, description="Random steps from each proposed size.")
    penalty: float = Field(0.4, ge=0, description="What a full size costs in the reward, where quality is at most 1.")
    finalists: int = Field(2, ge=1, description="Sets of sizes retrained for each sparsity.")
    baselines: bool = Field(True, description="Also try random and popularity-ordered sizes. Equal ones always are.")


class AutoMlpConfig(SequenceConfig):
    """Long- and short-term interest, from MLPs alone."""

    learning_rate: float = Field(0.006, gt=0, description="Of AdamW, at its peak.")
    search: Search = "auto"
    lengths: Annotated[list[Annotated[int, Field(ge=1, le=4096)]], _ONE_OR_MORE] = Field(
        [1, 2, 4, 8, 16], min_length=1, description="Candidate short-term lengths. With no search, the middle one."
    )
    causal: bool = Field(True, description="Learn from every position at once. The published form has one a prefix.")
    mixer_width: int = Field(
        4, ge=1, le=1024, description="Hidden units of the sequence mixer. The published form has 256."
    )
    loss: Literal["softmax", "bce"] = Field("softmax", description="`bce` has one negative, as published.")
    baselines: bool = Field(True, description="A search also trains SASRec, GRU4Rec and the long-term module alone.")
    exhaustive: bool = Field(False, description="A search also trains each length in turn, to compare.")
    attributes: bool = Field(True, description="Also read the items' text.")
