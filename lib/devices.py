"""The device on which this process trains. Choosing one imports no torch."""

from typing import TYPE_CHECKING

from sidflow.lib.errors import InputError

if TYPE_CHECKING:
    import torch

PATTERN = r"cpu|cuda(:\d+)?"
_chosen = "auto"


def choose_device(name: str) -> None:
    """`auto`, `cpu`, or a CUDA device."""
    global _chosen
    _chosen = name


def available(name: str) -> torch.device:
    """`auto` is a CUDA device if there is one."""
    import torch

    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "auto":
        return torch.device("cuda" if count else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= count:
        raise InputError(f"The device is {name!r}, but torch sees {count or 'no'} CUDA device(s). Use 'cpu'.")
    return device


def training_device() -> torch.device:
    return available(_chosen)
