"""Loading a registered model from its files."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

from sidflow.lib.errors import InputError
from sidflow.lib.models import SPECS
from sidflow.serving.base import Model
from sidflow.serving.encoder import SearchModel
from sidflow.serving.tokenizer import TokenizerModel
from sidflow.serving.trained import HistoryModel, RetrieverModel, UserModel

_BY_INPUTS = {kind.inputs: kind for kind in (UserModel, HistoryModel, RetrieverModel)}
MODELS: dict[str, type[Model]] = {"tokenizer": TokenizerModel, "encoder": SearchModel}
MODELS |= {name: _BY_INPUTS[spec.inputs] for name, spec in SPECS.items()}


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
