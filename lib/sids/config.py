"""Settings of the IDs."""

from typing import Literal

from pydantic import Field

from sidflow.lib.settings import Settings


class IdConfig(Settings):
    """How codes become tokens."""

    separator: bool = Field(
        True, description="End each ID with a token that separates collisions. Without it, colliding items are moved."
    )
    separators: int = Field(
        256, ge=1, le=1 << 24, description="Fewest separators to reserve. Large collisions get twice their size."
    )
    remove: Literal["none", "level", "top"] = Field(
        "none", description="An hourglass remedy: leave level 2 out of the IDs, or only its most used tokens."
    )
    top_k: int | None = Field(
        None, ge=0, description="Most tokens that `top` removes. By default a tenth of the level."
    )
    top_share: float = Field(1, gt=0, le=1, description="`top` stops once its tokens cover this share of the items.")
