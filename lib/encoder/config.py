"""Settings of the encoder."""

from pydantic import Field

from sidflow.lib.settings import Settings


class EncoderConfig(Settings):
    """The two-tower model that turns items and queries into vectors."""

    model: str = Field(
        "dssm", description="`dssm` (character n-grams; no download), or a pretrained transformer's name or folder."
    )
    text_columns: list[str] | None = Field(
        None, description="Item columns to read, the title first. By default, every column that holds words."
    )
    width: int | None = Field(
        None, ge=8, le=4096, description="Dimensions of the DSSM. By default up to 512, by the catalog's size."
    )
    epochs: int | None = Field(None, ge=0, description="Most passes over the pairs: 4 for the DSSM, 1 otherwise.")
    max_steps: int = Field(1000, ge=1, description="Most training steps, whatever the number of pairs.")
    learning_rate: float | None = Field(None, gt=0, description="By default, one that suits the model.")
    max_pairs: int = Field(
        2_000_000, ge=1, description="The heaviest pairs of each kind that training holds in memory."
    )
    max_features: int = Field(300_000, ge=1, description="Most words, n-grams and item ids with a learned DSSM vector.")
