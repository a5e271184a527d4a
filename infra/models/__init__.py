"""The registered models. Each loads from its own files and answers a DataFrame with one, row for row."""

import json
from collections.abc import Mapping
from pathlib import Path

from sidflow.models.base import Model
from sidflow.models.search import SearchModel
from sidflow.models.tokenizer import TokenizerModel

MODELS: dict[str, type[Model]] = {"tokenizer": TokenizerModel, "encoder": SearchModel}


def load_model(parts: Mapping[str, str]) -> Model:
    settings = json.loads(Path(parts["settings"]).read_text())
    return MODELS[settings["model"]]({name: Path(path) for name, path in parts.items()}, settings)
