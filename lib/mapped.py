"""Arrays that stay in their file. Processes share them, and only the parts that are read take memory."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from sidflow.lib.arrays import Array

LEAST_MAPPED_BYTES = 64 << 20
_KINDS = {"F": "float", "I": "int", "U": "uint"}


def mapped_array(file: Path) -> Array:
    """Of a .npy file. It is copy-on-write, since numba would compile its kernels again for a read-only array."""
    return np.asarray(np.load(file, mmap_mode="c"))


def mapped_tensors(file: Path) -> dict[str, Array]:
    """As `safetensors.numpy.load_file`, which copies them. A small file is copied, and may then be overwritten."""
    if file.stat().st_size < LEAST_MAPPED_BYTES:
        return load_file(file)
    data = np.asarray(np.memmap(file, np.uint8, "c"))
    body = 8 + int(data[:8].view("<u8")[0])
    tensors = {}
    for name, entry in json.loads(data[8:body].tobytes()).items():
        start, stop = entry["data_offsets"]
        kind = entry["dtype"]
        tensors[name] = data[body + start : body + stop].view(_KINDS[kind[0]] + kind[1:]).reshape(entry["shape"])
    return tensors
