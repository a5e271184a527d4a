"""The script that MLflow stores with every model, and runs to load it. It imports sidflow only once it can."""

import importlib.util
import sys
import tempfile
import zipfile
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext


class SidflowModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        if importlib.util.find_spec("sidflow") is None:
            self._package = tempfile.TemporaryDirectory()
            with zipfile.ZipFile(context.artifacts["wheel"]) as wheel:
                wheel.extractall(self._package.name)
            sys.path.append(self._package.name)
        from sidflow.models import load_model

        self._model = load_model(context.artifacts)

    def predict(
        self, context: PythonModelContext, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> Any:
        return self._model.predict(model_input, params or {})


set_model(SidflowModel())
