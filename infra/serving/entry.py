"""The script that MLflow stores with every model, and runs to load it. It imports sidflow only once it can.

Stored copies call `sidflow.models.load_model` of whichever later sidflow is installed, so that call must keep working.
"""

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
        installed = importlib.util.find_spec("sidflow")
        if installed is None or installed.origin is None:  # a mere folder of that name has no origin
            self._package = tempfile.TemporaryDirectory()
            with zipfile.ZipFile(context.artifacts["wheel"]) as wheel:
                wheel.extractall(self._package.name)
            sys.path.append(self._package.name)
        from sidflow.models import load_model

        self._answer = load_model(context.artifacts)

    def predict(
        self, context: PythonModelContext, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> Any:
        return self._answer(model_input, params or {})


set_model(SidflowModel())
