"""Settings that several models share."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from sidflow.lib.settings import Settings

Search = Annotated[
    Literal["auto", "always", "never"], Field(description="`auto` searches when there is no result to reuse.")
]
Minutes = Annotated[
    float, Field(gt=0, description="The time for a training from nothing. A day's update gets a tenth of it, or more.")
]
ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class SequenceConfig(Settings):
    width: int = Field(128, ge=8, le=2048, multiple_of=2, description="Dimensions of the items' vectors.")
    layers: int = Field(2, ge=1, le=32, description="Layers that read the history.")
    history: int = Field(50, ge=1, le=4096, description="The latest items that the model reads.")
    own_rows: int = Field(
        100_000, ge=0, description="The most frequent items, which get a row each. The rest have only their content."
    )
    dropout: float | None = Field(None, ge=0, lt=1, description="By default 0.1 to 0.5, by the events an item has.")
    epochs: int = Field(12, ge=1, description="Passes over the events. A small log gets up to three times as many.")
    minutes: Minutes = 2
    max_steps: int | None = Field(
        None, ge=1, description="Most training steps. By default, only `minutes` limits them."
    )
    batch: int = Field(1024, ge=8, le=1 << 16, description="Events in a step.")
    learning_rate: float = Field(0.003, gt=0, description="Of AdamW, at its peak.")
    weight_decay: float = Field(0.1, ge=0, description="Of AdamW.")
