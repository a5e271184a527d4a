"""CIESS: a size for every vector."""

from sidflow.lib.models.spec import ModelSpec

SPEC = ModelSpec(
    name="ciess",
    title="CIESS",
    about="CIESS, the recommender with a size for every user and item",
    config_class=f"{__name__}.config:CiessConfig",
    method_class=f"{__name__}.method:CiessMethod",
    searched_for=frozenset({"width", "backbone", "sparsity", "precision"}),
)
