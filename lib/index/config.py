"""Settings of the index."""

from pydantic import Field

from sidflow.lib.settings import Settings


class IndexConfig(Settings):
    """How the ranking models find their candidates in a large catalog."""

    min_items: int = Field(50_000, ge=256, description="A smaller catalog has no index, and is searched exactly.")
    recall: float = Field(
        0.99,
        ge=0.5,
        le=1,
        description="The share of the exact scan's ten nearest items that the index is tuned to find.",
    )
