"""The models that flows train. The command line reads this, so it imports nothing heavy."""

from typing import Literal

ModelName = Literal["retriever", "dhe", "ciess", "automlp"]
TITLES: dict[ModelName, str] = {"retriever": "Retriever", "dhe": "DHE", "ciess": "CIESS", "automlp": "AutoMLP"}


def title_of(name: str) -> str:
    return next((title for model, title in TITLES.items() if model == name), name.capitalize())
