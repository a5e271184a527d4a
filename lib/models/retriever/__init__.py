"""The generative retriever: a model that spells out semantic IDs, with a dense head beside it."""

from sidflow.lib.columns import Columns
from sidflow.lib.models.spec import ModelSpec

SPEC = ModelSpec(
    name="retriever",
    title="Retriever",
    about="the generative retriever",
    config_class=f"{__name__}.config:RetrieverConfig",
    method_class=f"{__name__}.method:RetrieverMethod",
    inputs=(Columns.QUERY, "history", Columns.USER),
    reads_ids=True,
)
