"""How long a training lasts: its planned steps, or as many as fit in its time."""

import math
import time
from dataclasses import dataclass, field
from typing import Self

from sidflow.lib.training.workers import worker_count

SETTLING_STEPS = 3  # the first are slow, and say nothing of the pace
# Early steps also compile kernels. So at first it expects later ones to be quicker, by this much at most.
HOPE, HOPEFUL_SHARE = 3, 0.3  # and for that share of the time
FEWEST_SHARED_STEPS = 500  # more workers make a training shorter only down to this


@dataclass
class Schedule:
    """`rounds` of `steps` steps, with validation after each. `patience` rounds with no gain end training.

    Where those would outlast `seconds`, the rounds shrink, and the learning rate falls the sooner. Otherwise the clock
    has no say, so a seed gives the same model on any machine.
    """

    rounds: int
    steps: int
    patience: int = 2
    warmup: float = 0.03
    seconds: float = math.inf
    gain: float = 1  # of the learning rate
    done: int = field(default=0, init=False)
    total: int = field(init=False)  # the steps that it expects to take
    left: int = field(init=False)  # the same from now on, with no hope of a better pace

    def __post_init__(self) -> None:
        self.total = self.left = self.rounds * self.steps
        self._began = self._settled = time.monotonic()

    @classmethod
    def of(cls, steps: float, rounds: int = 5, seconds: float = math.inf) -> Self:
        """For one process's `steps`. Several workers see as many batches in fewer, longer steps."""
        shared = max(steps / worker_count(), min(steps, FEWEST_SHARED_STEPS))
        rounds = max(1, min(rounds, int(shared) // 25))
        gain = math.sqrt(steps / shared) if shared else 1
        return cls(rounds, max(1, round(shared / rounds)), patience=3, seconds=seconds, gain=gain)

    def rate(self, step: int) -> float:
        done = (step + 1) / (self.total + 1)
        return self.gain * max(0.0, min(done / self.warmup, (1 - done) / (1 - self.warmup)))

    def is_round_over(self, number: int) -> bool:
        return self.done * self.rounds >= number * self.total

    def advance(self) -> None:
        """After a step."""
        self.done = self.done + 1
        now = time.monotonic()
        planned = self.rounds * self.steps - self.done
        spent = now - self._began
        self.left = planned
        if self.done <= SETTLING_STEPS:
            self._settled = now
        elif self.seconds < math.inf:
            fitting = max(0, self.seconds - spent) * (self.done - SETTLING_STEPS) / max(now - self._settled, 1e-9)
            hope = 1 + HOPE * max(0, 1 - spent / (HOPEFUL_SHARE * self.seconds))
            self.left = min(planned, int(fitting))
            self.total = self.done + min(planned, int(hope * fitting))
