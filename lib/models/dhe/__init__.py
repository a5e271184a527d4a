"""DHE: deep hash embeddings."""

from sidflow.lib.models.spec import ModelSpec

SPEC = ModelSpec(
    name="dhe",
    title="DHE",
    about="DHE, the recommender with no embedding table",
    config_class=f"{__name__}.config:DheConfig",
    method_class=f"{__name__}.method:DheMethod",
)
