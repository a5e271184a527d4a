"""What scores a user's vector against an item's, wherever the vectors come from."""

import torch
from torch import Tensor, nn

from sidflow.lib.models.common.log import Log


class MF(nn.Module):
    is_product = True  # so a user is scored against many items at little cost

    def __init__(self, width: int, log: Log, items: int) -> None:
        super().__init__()

    def weighted(self, users: Tensor) -> Tensor:
        """As they enter a product."""
        return users

    def pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """The two broadcast against each other."""
        return (self.weighted(users) * items).sum(-1)

    def matrix(self, users: Tensor, items: Tensor) -> Tensor:
        return self.weighted(users) @ items.T


class GMF(MF):
    def __init__(self, width: int, log: Log, items: int) -> None:
        super().__init__(width, log, items)
        self.weights = nn.Parameter(torch.ones(width))

    def weighted(self, users: Tensor) -> Tensor:
        return users * self.weights


class MLP(MF):
    is_product = False

    def __init__(self, width: int, log: Log, items: int) -> None:
        super().__init__(width, log, items)
        # The first layer in two halves, so that each user and item passes it once.
        self.user = nn.Linear(width, 256)
        self.item = nn.Linear(width, 256, bias=False)
        self.layers = nn.Sequential(
            nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return self.layers(self.user(users) + self.item(items))[..., 0]  # type: ignore[no-any-return]

    def matrix(self, users: Tensor, items: Tensor) -> Tensor:
        return torch.cat([self.pairs(some[:, None], items) for some in users.split(1 + (1 << 15) // len(items))])


class NCF(MLP):
    """GMF and the MLP on the same vectors, so that a mask holds for both."""

    def __init__(self, width: int, log: Log, items: int) -> None:
        super().__init__(width, log, items)
        self.product = GMF(width, log, items)

    def pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return super().pairs(users, items) + self.product.pairs(users, items)
