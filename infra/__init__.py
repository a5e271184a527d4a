"""Semantic IDs from search logs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sidflow.lib.models.dhe.deep_hash import DeepHashEmbedding
    from sidflow.lib.quantize.estimators import KMeans, ResidualQuantizer
    from sidflow.lib.quantize.rqvae import RQVAE

__all__ = ["RQVAE", "DeepHashEmbedding", "KMeans", "ResidualQuantizer"]

_MODULES = {
    "KMeans": "quantize.estimators",
    "ResidualQuantizer": "quantize.estimators",
    "RQVAE": "quantize.rqvae",
    "DeepHashEmbedding": "models.dhe.deep_hash",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sidflow' has no attribute {name!r}")
    return getattr(import_module(f"sidflow.lib.{_MODULES[name]}"), name)
