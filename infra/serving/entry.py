"""The script that MLflow stores with every model, and runs to load it. It imports sidflow only once it can.

Stored copies call `sidflow.models.load_model` of whichever later sidflow is installed, so that call must keep working.
"""

import atexit
import importlib.util
import os
import shutil
import sys
import tempfile
import zipfile
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext


def _delete_if_ours(folder: str, process: int) -> None:
    if os.getpid() == process:  # and not a forked worker
        shutil.rmtree(folder, ignore_errors=True)


class SidflowModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        installed = importlib.util.find_spec("sidflow")
        if installed is None or installed.origin is None:  # a mere folder of that name has no origin
            package = tempfile.mkdtemp()  # it outlives this model: later ones import from it too
            atexit.register(_delete_if_ours, package, os.getpid())
            with zipfile.ZipFile(context.artifacts["wheel"]) as wheel:
                wheel.extractall(package)
            sys.path.append(package)
        from sidflow.models import load_model

        self._answer = load_model(context.artifacts)

    def predict(
        self, context: PythonModelContext, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> Any:
        return self._answer(model_input, params or {})


set_model(SidflowModel())
