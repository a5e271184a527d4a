"""What every registered model has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import ModelSignature


class Model(ABC):
    @abstractmethod
    def __init__(self, parts: Mapping[str, Path], settings: Mapping[str, Any]) -> None: ...

    @classmethod
    @abstractmethod
    def signature(cls) -> ModelSignature:
        """With no input schema: MLflow's would refuse mixed rows, and drop misspelt columns without a word."""

    @abstractmethod
    def predict(self, frame: Any, params: Mapping[str, Any]) -> pd.DataFrame: ...
