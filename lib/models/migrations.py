"""Bring the weights that an earlier sidflow stored up to today's form, so that they give the answers that they gave."""

import torch
from torch import Tensor

FORMAT = 3
# What format 2 had in its code, and later formats store with the model.
_CONSTANTS_OF_FORMAT_2 = {"retriever": {"generator_share": 0.3, "new_share": 0.05, "new_bonus": 1.0}}


def upgraded_weights(model: str, stored_format: int, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    if stored_format < 3:
        constants = _CONSTANTS_OF_FORMAT_2.get(model, {})
        weights = weights | {name: torch.tensor(value) for name, value in constants.items()}
        if "ids.weight" in weights:  # it had a row for every item, and read only those that it had learned
            learned = weights["ids.learned"]
            weights |= {"ids.weight": weights["ids.weight"][learned], "ids.owners": weights["ids.keys"][learned]}
    return weights
