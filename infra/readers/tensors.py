"""Vectors in a file of named arrays: `.npz`, `.safetensors` or `.pt`. No code in a file is ever run."""

import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError, some
from sidflow.readers.headers import plain

SUFFIXES = (".npz", ".safetensors", ".pt", ".pth")
_ID_NAMES = ("ids", "id", "item_ids", "keys", "skus", "product_ids")


def _torch_arrays(path: Path, source: str, suffix: str) -> dict[str, Array]:
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        if suffix == ".safetensors":
            content: Any = load_file(path)
        else:
            content = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, KeyError, IndexError, OSError:
        raise InputError(
            f"{source} is not a whole file of plain tensors, and no other object is loaded. "
            "Save a tensor, or a dict of tensors and lists."
        ) from None
    arrays = {}
    for name, value in content.items() if isinstance(content, dict) else [("embedding", content)]:
        if isinstance(value, torch.Tensor):
            tensor = value.detach().to_dense()
            # NumPy has no bfloat16 or 8-bit float.
            is_short = tensor.is_floating_point() and tensor.element_size() < 4 and tensor.dtype != torch.float16
            arrays[str(name)] = (tensor.float() if is_short else tensor).numpy()
        elif isinstance(value, list | tuple) and all(isinstance(each, str | int) for each in value):
            arrays[str(name)] = np.array([str(each) for each in value])
    return arrays


def _numpy_arrays(path: Path, source: str) -> dict[str, Array]:
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            return {name: np.asarray(array) for name, array in file.items()}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{source} is not a whole .npz file of numbers and text ({error}). Save ids as numpy.array(ids, dtype=str)."
        ) from None


def read_tensors(
    path: Path, source: str, suffix: str, columns: Mapping[str, str], with_ids: bool
) -> tuple[Array, Array | None]:
    """The matrix, and its ids if the file has them."""
    arrays = _numpy_arrays(path, source) if suffix == ".npz" else _torch_arrays(path, source, suffix)
    held = f"It holds {some((f'{name} {array.shape}' for name, array in arrays.items()), 20)}."

    def named(candidates: list[str], *names: str) -> list[str]:
        return [name for name in candidates if plain(name) in map(plain, names)]

    matrices = [name for name, array in arrays.items() if array.ndim == 2]
    if "embedding" in columns:
        matrices = named(matrices, columns["embedding"])
    else:
        matrices = named(matrices, "embedding", "embeddings") or matrices
    if len(matrices) != 1:
        raise InputError(f"{source} needs one matrix of vectors. {held} Name it with --column embedding=NAME.")
    matrix = arrays[matrices[0]]
    fitting = [name for name, array in arrays.items() if array.shape == matrix.shape[:1] and array.dtype.kind in "iuUS"]
    lists = [name for name, array in arrays.items() if array.ndim == 1]
    ids = named(lists, columns.get(Columns.ITEM, Columns.ITEM)) or named(lists, Columns.ITEM, *_ID_NAMES)
    if not with_ids or not (ids or fitting):
        return matrix, None
    if len(ids) != 1:
        raise InputError(
            f"Cannot tell the ids in {source}. {held} Name them with --column item_id=NAME, or give --ids."
        )
    return matrix, arrays[ids[0]]
