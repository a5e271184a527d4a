"""The training loop of every torch model here."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from sidflow.lib.errors import InputError
from sidflow.lib.progress import progress

logger = logging.getLogger(__name__)


def seeded(seed: int) -> np.random.Generator:
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(device: torch.device) -> torch.autocast:
    """bf16 where the hardware multiplies it; elsewhere it would be emulated, and slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


@dataclass(frozen=True)
class Schedule:
    """`rounds` of `steps` steps, with validation after each. `patience` rounds with no gain end training."""

    rounds: int
    steps: int
    patience: int = 2
    warmup: float = 0.03

    @classmethod
    def of(cls, steps: float, rounds: int = 5) -> Self:
        rounds = max(1, min(rounds, int(steps) // 25))
        return cls(rounds, max(1, round(steps / rounds)), patience=3)

    def rate(self, step: int) -> float:
        done = (step + 1) / (self.rounds * self.steps + 1)
        return max(0.0, min(done / self.warmup, (1 - done) / (1 - self.warmup)))


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)


def train(
    model: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    batches: Iterator[Any],
    schedule: Schedule,
    label: str,
    validate: Callable[[], float] | None = None,
    distributed: bool = False,
    quiet: bool = False,
) -> History:
    """Train a model whose `forward(batch)` is its loss, and leave it at its best validation score.

    With `distributed`, this process is one of a `torch.distributed` group that averages its gradients.
    """
    device = next(model.parameters()).device
    learner = nn.parallel.DistributedDataParallel(model) if distributed else model
    rates = [torch.optim.lr_scheduler.LambdaLR(optimizer, schedule.rate) for optimizer in optimizers]
    history, best = History(), dict[str, torch.Tensor]()
    for number in range(1, schedule.rounds + 1):
        model.train()
        total = torch.zeros((), device=device)
        for _ in progress(range(schedule.steps), f"{label}, round {number} of {schedule.rounds}"):
            with mixed_precision(device):
                loss = learner(next(batches))
            loss.backward()
            total += loss.detach()
            for optimizer, rate in zip(optimizers, rates, strict=True):
                optimizer.step()
                optimizer.zero_grad()
                rate.step()
        model.eval()
        if not total.isfinite():
            raise InputError(f"Training diverged ({label}). Lower its `learning_rate`.")
        history.losses.append(total.item() / schedule.steps)
        if validate is None:
            continue
        with torch.no_grad():
            score = torch.tensor(validate(), device=device)
        if distributed:  # every process must stop in the same round
            torch.distributed.broadcast(score, 0)
        history.scores.append(score.item())
        level = logging.DEBUG if quiet else logging.INFO
        logger.log(level, "%s, round %d: loss %.3f, validation %.4f", label, number, history.losses[-1], score)
        since_best = history.scores[::-1].index(max(history.scores))
        if since_best == 0:
            best.clear()  # first, since a copy may take gigabytes
            best |= {name: tensor.clone() for name, tensor in model.state_dict().items()}
        elif since_best >= schedule.patience:
            break
    if best:
        model.load_state_dict(best)
    return history
