"""Loading a registered model from its files."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

from sidflow.lib.errors import InputError
from sidflow.lib.models import SPECS
from sidflow.serving.base import Model
from sidflow.serving.encoder import SearchModel
from sidflow.serving.ranking import RankingModel
from sidflow.serving.tokenizer import TokenizerModel
from sidflow.serving.trained import HistoryModel, RetrieverModel, UserModel
from sidflow.storage import store

RELEASE_FILE = "release.json"  # beside the settings; it is added once the release has its number


def _simplest_taking(inputs: tuple[str, ...]) -> type[UserModel]:
    return next(kind for kind in (UserModel, HistoryModel, RetrieverModel) if set(inputs) <= set(kind.inputs))


RANKING_MODELS: dict[str, type[RankingModel]] = {name: _simplest_taking(spec.inputs) for name, spec in SPECS.items()}
RANKING_MODELS["encoder"] = SearchModel
MODELS: dict[str, type[Model]] = {"tokenizer": TokenizerModel, **RANKING_MODELS}


class RequestError(MlflowException, InputError):
    """MLflow's server shows the caller the message of its own errors only."""


def answer(model: Model, frame: Any, params: Mapping[str, Any]) -> Any:
    try:
        return model.predict(frame, params)
    except InputError as error:
        raise RequestError(str(error), INVALID_PARAMETER_VALUE) from None


@contextmanager
def _fetched(locations: Mapping[str, str]) -> Iterator[dict[str, Path]]:
    """Files that a model has opened or mapped outlast these folders."""
    if missing := [location for location in locations.values() if not store.exists(location)]:
        raise InputError(
            f"The model needs {missing[0]}, which is gone. Its release may have been pruned: load a later one."
        )
    with ExitStack() as stack:
        yield {part: stack.enter_context(store.fetched(location)) for part, location in locations.items()}


def load_model(parts: Mapping[str, str]) -> Callable[[Any, Mapping[str, Any]], Any]:
    settings = json.loads(Path(parts["settings"]).read_text())
    if (release := Path(parts["settings"]).with_name(RELEASE_FILE)).exists():
        settings["release"] = json.loads(release.read_text())
    with _fetched(settings.get("shared", {})) as shared:
        return partial(
            answer, MODELS[settings["model"]]({name: Path(path) for name, path in parts.items()} | shared, settings)
        )


def load_stored(name: str, locations: Mapping[str, str], release: int) -> RankingModel:
    """From a workspace's own copies of the files, which may be on S3."""
    with _fetched(locations) as parts:
        return RANKING_MODELS[name](parts, {"release": release})  # type: ignore[call-arg]
