"""Making a quantiser from its settings, and keeping one as safetensors."""

import json
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from sidflow.lib.quantize.config import QuantizerConfig, default_sizes
from sidflow.lib.quantize.estimators import ResidualQuantizer
from sidflow.lib.quantize.rqvae import RQVAE

METHODS = {"kmeans": ResidualQuantizer, "rqvae": RQVAE}


def new_quantizer(config: QuantizerConfig, items: int, seed: int = 0) -> ResidualQuantizer:
    options: dict[str, Any] = config.model_dump() | {"sizes": config.sizes or default_sizes(items)}
    return METHODS[config.method](seed=seed, **options)


def to_bytes(quantizer: ResidualQuantizer) -> bytes:
    """The settings and tensors. The device is left out: codes are the same on any, and the reader may have none."""
    settings = np.frombuffer(quantizer.config.model_dump_json(exclude={"device"}).encode(), np.uint8)
    return save({"settings": settings, **quantizer.tensors()})


def from_bytes(data: bytes, device: str = "cpu") -> ResidualQuantizer:
    tensors = load(data)
    config = QuantizerConfig(device=device, **json.loads(tensors["settings"].tobytes()))
    return new_quantizer(config, 0).load_tensors(tensors)
