"""Which of a release's models answers a request."""

from collections.abc import Collection

from sidflow.lib.errors import InputError
from sidflow.lib.models import SPECS
from sidflow.serving.loading import RANKING_MODELS
from sidflow.serving.ranking import NARROWING
from sidflow.storage.records import Release

_FIRST, *_OTHERS = SPECS
PREFERENCE = _FIRST, "encoder", *reversed(_OTHERS)


def choose_model(release: Release, columns: Collection[str], wanted: str | None = None) -> str:
    """The one that is `wanted`, or else the first of the release's that takes all the request's columns."""
    asking = set(columns) - set(NARROWING)
    able = [wanted] if wanted else [name for name in PREFERENCE if asking <= set(RANKING_MODELS[name].inputs)]
    for name in able:
        if name in release.models:
            return name
    flow = able[0] if able[0] in SPECS else "sids"
    raise InputError(f"Release {release.number} has no {' or '.join(able)} model. Train one with `sidflow run {flow}`.")
