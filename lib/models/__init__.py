"""The models that flows train."""

from sidflow.lib.models import automlp, ciess, dhe, retriever

SPECS = {spec.name: spec for spec in (retriever.SPEC, dhe.SPEC, ciess.SPEC, automlp.SPEC)}


def title_of(name: str) -> str:
    """The name of a model or a report, as it is written in a sentence."""
    return SPECS[name].title if name in SPECS else name.capitalize()
