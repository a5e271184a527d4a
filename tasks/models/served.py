"""A release's model, loaded as the registry would load it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sidflow.run import Run
from sidflow.serving.base import Model
from sidflow.serving.loading import MODELS
from sidflow.storage import store
from sidflow.storage.records import Draft
from sidflow.tasks.models.parts import model_parts


@contextmanager
def served_model(run: Run, release: Draft, name: str) -> Iterator[Model]:
    with ExitStack() as stack:
        locations = model_parts(run, release, name)
        yield MODELS[name]({part: stack.enter_context(store.fetched(each)) for part, each in locations.items()}, {})
