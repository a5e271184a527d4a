"""Settings of the retriever."""

from typing import Literal, get_args

from pydantic import Field

from sidflow.lib.models.common.config import Minutes, SequenceConfig

Mode = Literal["hybrid", "generative", "dense"]
MODES = get_args(Mode)


class RetrieverConfig(SequenceConfig):
    """The model that generates the ID of the next purchase."""

    width: int = Field(256, ge=8, le=2048, multiple_of=2, description="Dimensions of the items' vectors.")
    minutes: Minutes = 4
    learning_rate: float = Field(0.002, gt=0, description="Of AdamW, at its peak.")
    loss: Literal["cross-entropy", "focal", "mile"] = Field("cross-entropy", description="Of the tokens.")
    gamma: float = Field(1, ge=0, le=10, description="The exponent in the weights of Focal and MiLe.")
    beam: int = Field(30, ge=1, le=10_000, description="Prefixes that beam search keeps, at the least.")
