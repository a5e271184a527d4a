"""Settings of the study."""

from typing import Annotated

from pydantic import Field

from sidflow.lib.settings import Settings


class StudyConfig(Settings):
    """The comparison of kinds of ID. Its generator is the retriever, with the retriever's settings."""

    effort: float = Field(0.25, gt=0, description="Each variant trains for this share of the retriever's steps.")
    top_shares: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        [0.03, 0.1, 0.3], description="The sweep of `ids.top_k`, as shares of level 2's codes."
    )
    cases: int = Field(20_000, ge=2, description="Most held-out events. Half make the choices, and half test them.")
