"""Settings of AutoMLP."""

from typing import Annotated, Literal

from pydantic import Field

from sidflow.lib.models.common.config import ONE_OR_MORE, Search, SequenceConfig


class AutoMlpConfig(SequenceConfig):
    """Long- and short-term interest, from MLPs alone."""

    learning_rate: float = Field(0.006, gt=0, description="Of AdamW, at its peak.")
    search: Search = "auto"
    lengths: Annotated[list[Annotated[int, Field(ge=1, le=4096)]], ONE_OR_MORE] = Field(
        [1, 2, 4, 8, 16], min_length=1, description="Candidate short-term lengths. With no search, the middle one."
    )
    causal: bool = Field(True, description="Learn from every position at once. The published form has one a prefix.")
    mixer_width: int = Field(
        4, ge=1, le=1024, description="Hidden units of the sequence mixer. The published form has 256."
    )
    loss: Literal["softmax", "bce"] = Field("softmax", description="`bce` has one negative, as published.")
    baselines: bool = Field(
        True,
        description="A search also trains SASRec; and up to a million events, GRU4Rec and the long-term module.",
    )
    exhaustive: bool = Field(False, description="A search also trains each length in turn, to compare.")
    attributes: bool = Field(True, description="Also read the items' text.")
