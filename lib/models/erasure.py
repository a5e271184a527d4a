"""Taking users out of a stored model's weights or plan."""

from collections.abc import Callable, Mapping

import numpy as np

from sidflow.lib.arrays import Array


def _user_prefixes(tensors: Mapping[str, Array]) -> list[str]:
    """Such as `users.` and `user_`. Items have keys too, and an item may have the id of a user."""
    return [name.removesuffix("keys") for name in tensors if name.endswith("keys") and "user" in name]


def without_users(tensors: Mapping[str, Array], is_forgotten: Callable[[Array], Array]) -> tuple[dict[str, Array], int]:
    """The tensors without those users' rows, and the number of keys removed. `is_forgotten` takes (users,) keys.

    A tensor beside the keys has a row for each, or is ragged `values` with their `sizes`. What lies deeper, such as
    DHE's network, is shared by all users.
    """
    result = dict(tensors)
    removed = 0
    for prefix in _user_prefixes(tensors):
        kept = ~is_forgotten(tensors[f"{prefix}keys"])
        removed += int((~kept).sum())
        for name, tensor in tensors.items():
            if name == f"{prefix}values":
                result[name] = tensor[np.repeat(kept, tensors[f"{prefix}sizes"])]
            elif name.startswith(prefix) and "." not in name.removeprefix(prefix) and tensor.shape[:1] == kept.shape:
                result[name] = tensor[kept]
    return result, removed
