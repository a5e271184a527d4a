"""A release's model, loaded as the registry would load it."""

from sidflow.run import Run
from sidflow.serving.loading import load_stored
from sidflow.serving.ranking import RankingModel
from sidflow.storage.records import Release
from sidflow.tasks.models.parts import registered_parts


def served_model(run: Run, release: Release, name: str) -> RankingModel:
    return load_stored(name, registered_parts(run, release, name), release.number)
