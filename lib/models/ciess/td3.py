"""TD3: an actor that proposes a size from a row's state, and twin critics that value it. Actions are in [-1, 1]."""

from collections import deque
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

STATE = 3
HIDDEN = 256
DISCOUNT = 0.99
TARGET_RATE = 0.005
BATCH = 256
ITERATIONS_KEPT = 100
SMOOTHING, SMOOTHING_LIMIT = 2, 5  # in sizes


def _network(inputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)
    )


class Agent:
    def __init__(self, size_step: float) -> None:
        """`size_step` is the change in an action that adds one to a size."""
        self.size_step = size_step
        self.updates = 0
        self.actor = _network(STATE).append(nn.Tanh())
        self.critics = nn.ModuleList(_network(STATE + 1) for _ in range(2))
        self.target_actor = deepcopy(self.actor)
        self.target_critics = deepcopy(self.critics)
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), 0.001, fused=True)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters(), 0.003, fused=True)
        self.memory: deque[Tensor] = deque(maxlen=ITERATIONS_KEPT)

    @torch.no_grad()
    def act(self, states: Tensor) -> Tensor:
        return self.actor(states)[:, 0]  # type: ignore[no-any-return]

    @torch.no_grad()
    def value(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.critics[0](torch.column_stack([states, actions]))[:, 0]  # type: ignore[no-any-return]

    @staticmethod
    def _step(optimizer: torch.optim.Optimizer, network: nn.Module, loss: Tensor) -> None:
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.01)
        optimizer.step()

    def _update(self, batch: Tensor) -> None:
        asked, rewards, following = batch.split([STATE + 1, 1, STATE], 1)
        with torch.no_grad():
            noise = (SMOOTHING * torch.randn_like(rewards)).clamp(-SMOOTHING_LIMIT, SMOOTHING_LIMIT) * self.size_step
            later = torch.cat([following, (self.target_actor(following) + noise).clamp(-1, 1)], 1)
            wanted = rewards + DISCOUNT * torch.minimum(*(critic(later) for critic in self.target_critics))
        errors = torch.stack([functional.mse_loss(critic(asked), wanted) for critic in self.critics])
        self._step(self.critic_optimizer, self.critics, errors.sum())
        self.updates += 1
        if self.updates % 2 == 0:
            states = asked[:, :STATE]
            self._step(
                self.actor_optimizer, self.actor, -self.critics[0](torch.cat([states, self.actor(states)], 1)).mean()
            )
            with torch.no_grad():
                for target, learner in (self.target_actor, self.actor), (self.target_critics, self.critics):
                    for old, new in zip(target.parameters(), learner.parameters(), strict=True):
                        old.lerp_(new, TARGET_RATE)

    def imitate(self, states: Tensor, actions: Tensor, updates: int) -> None:
        """Start the actor from these choices."""
        optimizer = torch.optim.Adam(self.actor.parameters(), 0.003, fused=True)
        for rows in torch.randint(len(states), (updates, BATCH)):
            self._step(optimizer, self.actor, functional.mse_loss(self.actor(states[rows])[:, 0], actions[rows]))
        self.target_actor.load_state_dict(self.actor.state_dict())

    def learn(self, states: Tensor, actions: Tensor, rewards: Tensor, following: Tensor, updates: int) -> None:
        self.memory.append(torch.column_stack([states, actions, rewards, following]))
        remembered = torch.cat(list(self.memory))
        for _ in range(updates):
            self._update(remembered[torch.randint(len(remembered), (BATCH,))])
