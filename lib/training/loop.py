"""The training loop of every torch model here."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from sidflow.lib.errors import InputError
from sidflow.lib.progress import progress
from sidflow.lib.training.curves import Point, report
from sidflow.lib.training.schedule import Schedule
from sidflow.lib.training.workers import agreed, shared, worker_count

logger = logging.getLogger(__name__)
POINTS_A_CURVE = 50


def seeded(seed: int) -> np.random.Generator:
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


def mixed_precision(device: torch.device) -> torch.autocast:
    """bf16 where the hardware multiplies it; elsewhere it would be emulated, and slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    workers: int = field(default_factory=worker_count)
    steps: int = 0
    share_of_plan: float = 1  # of the steps, which there was time for
    points: list[Point] = field(default_factory=list)

    def add(self, point: Point) -> None:
        self.points.append(point)
        report(point)


def _round(schedule: Schedule, number: int) -> Iterator[None]:
    """Once for each of its steps."""
    while not schedule.is_round_over(number):
        yield
        schedule.advance()
        schedule.total, schedule.left = map(int, agreed(schedule.total, schedule.left))


def train(
    model: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    batches: Iterator[Any],
    schedule: Schedule,
    label: str,
    validate: Callable[[], float] | None = None,
    quiet: bool = False,
) -> History:
    """Train a model whose `forward(batch)` is its loss, and leave it at its best validation score.

    In a group of workers, each one calls this with batches of its own.
    """
    device = next(model.parameters()).device
    learner = shared(model)
    rates = [torch.optim.lr_scheduler.LambdaLR(optimizer, schedule.rate) for optimizer in optimizers]
    history = History()
    best = dict[str, torch.Tensor]()

    def share_done() -> float:
        return schedule.done / max(1, schedule.total)

    for number in range(1, schedule.rounds + 1):
        if schedule.is_round_over(number):  # the time ran out
            continue
        model.train()
        total = torch.zeros((), device=device)
        first = schedule.done
        recent: list[torch.Tensor] = []
        for _ in progress(_round(schedule, number), f"{label}, round {number} of {schedule.rounds}", share_done):
            with mixed_precision(device):
                loss = learner(next(batches))
            loss.backward()
            total += loss.detach()
            recent.append(loss.detach())
            if len(recent) >= schedule.total // POINTS_A_CURVE:
                history.add(Point(label, "loss", schedule.done + 1, torch.stack(recent).mean().item()))
                recent.clear()
            for optimizer, rate in zip(optimizers, rates, strict=True):
                optimizer.step()
                optimizer.zero_grad()
                rate.step()
        model.eval()
        (mean,) = agreed(total.item() / (schedule.done - first))
        if not math.isfinite(mean):
            raise InputError(f"Training diverged ({label}). Lower its `learning_rate`.")
        history.losses.append(mean)
        if validate is None:
            continue
        with torch.no_grad():
            history.scores += agreed(validate())
        history.add(Point(label, "validation", schedule.done, history.scores[-1]))
        level = logging.DEBUG if quiet else logging.INFO
        logger.log(level, "%s, round %d: loss %.3f, validation %.4f", label, number, mean, history.scores[-1])
        since_best = history.scores[::-1].index(max(history.scores))
        if since_best == 0:
            best.clear()  # first, since a copy may take gigabytes
            if schedule.done < schedule.total:
                best |= {name: tensor.clone() for name, tensor in model.state_dict().items()}
        elif since_best >= schedule.patience:
            break
    if best:
        model.load_state_dict(best)
    history.steps = schedule.done
    history.share_of_plan = schedule.total / (schedule.rounds * schedule.steps)
    return history
