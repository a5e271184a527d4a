"""The registered models. Each loads from its own files and answers a DataFrame with one, row for row."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

from sidflow.lib.errors import InputError
from sidflow.models.base import Model
from sidflow.models.search import SearchModel
from sidflow.models.tokenizer import TokenizerModel
from sidflow.models.trained import HistoryModel, RetrieverModel, UserModel

MODELS: dict[str, type[Model]] = {
    "tokenizer": TokenizerModel,
    "encoder": SearchModel,
    "retriever": RetrieverModel,
    "dhe": UserModel,
    "ciess": UserModel,
    "automlp": HistoryModel,
}


class RequestError(MlflowException, InputError):
    """MLflow's server shows the caller the message of its own errors only."""


def answer(model: Model, frame: Any, params: Mapping[str, Any]) -> Any:
    try:
        return model.predict(frame, params)
    except InputError as error:
        raise RequestError(str(error), INVALID_PARAMETER_VALUE) from None


def load_model(parts: Mapping[str, str]) -> Callable[[Any, Mapping[str, Any]], Any]:
    settings = json.loads(Path(parts["settings"]).read_text())
    return partial(answer, MODELS[settings["model"]]({name: Path(path) for name, path in parts.items()}, settings))
