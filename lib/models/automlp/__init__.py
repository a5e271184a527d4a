"""AutoMLP: long- and short-term interest."""

from sidflow.lib.columns import Columns
from sidflow.lib.models.spec import ModelSpec

SPEC = ModelSpec(
    name="automlp",
    title="AutoMLP",
    about="AutoMLP, the recommender of long- and short-term interest",
    config_class=f"{__name__}.config:AutoMlpConfig",
    method_class=f"{__name__}.method:AutoMlpMethod",
    inputs=("history", Columns.USER),
    searched_for=frozenset({"lengths"}),
)
