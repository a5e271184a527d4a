"""Settings of the quantiser."""

from typing import Annotated, Literal

from pydantic import Field

from sidflow.lib.devices import PATTERN as DEVICE
from sidflow.lib.settings import Settings

MAX_LEVELS = 16
MAX_CODES = 1 << 20


class QuantizerConfig(Settings):
    """The codebooks that turn vectors into codes."""

    method: Literal["kmeans", "rqvae"] = Field("kmeans", description="Residual k-means, or an RQ-VAE.")
    sizes: list[Annotated[int, Field(ge=1, le=MAX_CODES)]] | None = Field(
        None,
        min_length=1,
        max_length=MAX_LEVELS,
        description="Codes at each level. By default, three equal levels sized from the catalog.",
    )
    balance: bool = Field(True, description="Put a price on each code, so that all hold about as many items.")
    slack: float = Field(0, ge=0, description="How far a balanced code's size may be from the mean, as a share of it.")
    normalize: bool = Field(False, description="Scale each residual to unit length before the next level.")
    beam: int = Field(
        1, ge=1, le=64, description="Paths kept at each level when encoding. More than 1 turns balance off."
    )
    precision: Literal["auto", "float"] = Field(
        "auto", description="`auto` multiplies in int8 where the processor can. Codes are exact either way."
    )
    device: str = Field(
        "cpu", pattern=f"^({DEVICE})$", description="A CUDA device for the quantiser alone, such as `cuda`."
    )
    rqvae_steps: int = Field(3000, ge=1, description="Training steps of the RQ-VAE.")


def default_sizes(items: int) -> tuple[int, ...]:
    """Three levels of a power of two, near twice the square root of the catalog for small ones.

    Large ones get 256 codes until the paths are fewer than 64 for each item, then more, up to 4,096.
    """
    size = 2
    while size < 256 and size * size < 2 * items and 8 * size <= items:
        size *= 2
    while 256 <= size < 4096 and size**3 < 64 * items:
        size *= 2
    return (size,) * 3
