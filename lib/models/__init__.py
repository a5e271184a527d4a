"""The models that flows train."""

from sidflow.lib.models import automlp, ciess, dhe, retriever

SPECS = {spec.name: spec for spec in (retriever.SPEC, dhe.SPEC, ciess.SPEC, automlp.SPEC)}


def title_of(name: str) -> str:
    """The name of a model or a report, as it is written in a sentence."""
    if name in SPECS:
        return SPECS[name].title
    return {"ids": "ID checks'", "input": "Input checks'"}.get(name, name.capitalize())
