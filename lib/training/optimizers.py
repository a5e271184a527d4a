"""Optimisers. Those for tables with sparse gradients touch only a batch's rows, and keep a number or two for each."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from sidflow.lib.training.loop import mixed_precision

MEMORY = 0.98  # Adam's second beta
MOMENTUM = 0.95  # Muon's
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 5


class RowAdagrad(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"eps": 1e-6})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in group["params"]:
                rows = table.grad._indices()[0]
                gradient = table.grad._values()
                squares = self.state[table].setdefault("squares", table.new_zeros(len(table)))
                squares.index_add_(0, rows, gradient.norm(dim=1) ** 2)
                table.index_add_(
                    0, rows, gradient.mul_((-group["lr"] * (squares[rows] + group["eps"]).rsqrt())[:, None])
                )


class RowAdam(torch.optim.Optimizer):
    """Moves a row about as far as AdamW would, but at once, where momentum would spread that over later steps.

    A row makes up for the steps that it missed when it is next in a batch.
    """

    def __init__(self, tables: Iterable[Tensor], rate: float, decay: float) -> None:
        super().__init__(tables, {"lr": rate, "weight_decay": decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in group["params"]:
                self._step(table, group["lr"], group["weight_decay"])

    def _step(self, table: Tensor, rate: float, decay: float) -> None:
        state = self.state[table]
        if not state:
            state.update(step=0, decayed=0.0, rows=table.new_zeros(len(table), 3))
        state["step"] += 1
        state["decayed"] += rate * decay
        assert table.grad is not None
        summed = table.grad.coalesce()
        rows = summed.indices()[0]
        gradient = summed.values()
        squares, last_step, last_decayed = state["rows"][rows].unbind(1)
        squares = squares * MEMORY ** (state["step"] - last_step) + (1 - MEMORY) * gradient.square().mean(1)
        sizes = rate / ((squares / (1 - MEMORY ** state["step"])).sqrt() + 1e-8)
        kept = table.index_select(0, rows).mul_((last_decayed - state["decayed"]).exp()[:, None])
        table.index_copy_(0, rows, kept.addcmul_(gradient, -sizes[:, None]))
        clocks = (torch.full_like(squares, state[name]) for name in ("step", "decayed"))
        state["rows"][rows] = torch.column_stack([squares, *clocks])


def orthogonalised(matrix: Tensor) -> Tensor:
    """With its singular values brought near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    with mixed_precision(matrix.device):
        for _ in range(NEWTON_SCHULZ_STEPS):
            gram = matrix @ matrix.T
            matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.Optimizer):
    """For a network's hidden layers, with steps about as long as AdamW's.

    torch's own always multiplies in bf16, which is eight times slower than float32 on a processor that lacks it.
    """

    def __init__(self, matrices: Iterable[Tensor], rate: float, decay: float) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in group["params"]:
                if not self.state[matrix]:
                    self.state[matrix]["mean"] = torch.zeros_like(matrix)
                mean = self.state[matrix]["mean"].lerp_(matrix.grad, 1 - MOMENTUM)
                direction = orthogonalised(matrix.grad.lerp(mean, MOMENTUM))
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(direction, alpha=0.2 * group["lr"] * max(matrix.shape) ** 0.5)
