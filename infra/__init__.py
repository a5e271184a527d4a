"""Semantic IDs from search logs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sidflow.adapters.decoder import SidDecoder
    from sidflow.adapters.embedding import SemanticIdEmbedding
    from sidflow.lib.models.dhe.deep_hash import DeepHashEmbedding
    from sidflow.lib.quantize.estimators import KMeans, ResidualQuantizer
    from sidflow.lib.quantize.rqvae import RQVAE

__all__ = ["RQVAE", "DeepHashEmbedding", "KMeans", "ResidualQuantizer", "SemanticIdEmbedding", "SidDecoder"]

_MODULES = {
    "KMeans": "lib.quantize.estimators",
    "ResidualQuantizer": "lib.quantize.estimators",
    "RQVAE": "lib.quantize.rqvae",
    "DeepHashEmbedding": "lib.models.dhe.deep_hash",
    "SemanticIdEmbedding": "adapters.embedding",
    "SidDecoder": "adapters.decoder",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sidflow' has no attribute {name!r}")
    return getattr(import_module(f"sidflow.{_MODULES[name]}"), name)
