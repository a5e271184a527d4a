"""Settings of the IDs."""

from typing import Any, Literal, Self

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
    behaviour: float = Field(
        0, ge=0, lt=1, description="Share of the quantised vector that says what an item is chosen with."
    )
    popularity: int = Field(0, ge=0, le=256, description="Buckets of a `<pop_N>` token; 0 is the least popular.")
    recency: int = Field(0, ge=0, le=256, description="Buckets of a `<rec_N>` token; 0 was chosen most recently.")

    def tags(self) -> dict[str, int]:
        """The tokens that follow the codes, with their numbers of buckets."""
        return {name: count for name, count in {"pop": self.popularity, "rec": self.recency}.items() if count}

    @property
    def needs_events(self) -> bool:
        return bool(self.behaviour or self.tags())

    @classmethod
    def among(cls, settings: dict[str, Any]) -> Self:
        """From dotted keys, such as a generation's recipe has."""
        return cls(**{key.removeprefix("ids."): value for key, value in settings.items() if key.startswith("ids.")})
