"""Training the encoder, with a softmax over the items of each batch."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.devices import training_device
from sidflow.lib.encoder.bags import BagTower
from sidflow.lib.encoder.config import EncoderConfig
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.dssm import Dssm, new_vocabulary
from sidflow.lib.encoder.encoder import Encoder
from sidflow.lib.encoder.examples import Batch, Examples
from sidflow.lib.encoder.ngrams import random_vectors
from sidflow.lib.evaluation.ranking import ndcg, target_ranks
from sidflow.lib.idmap import positions
from sidflow.lib.index.exact import nearest
from sidflow.lib.training.loop import History, mixed_precision, train
from sidflow.lib.training.optimizers import RowAdagrad
from sidflow.lib.training.schedule import Schedule

TEMPERATURE = 0.05
WIDTH_A_NAT, WIDEST = 50, 512  # at the widest, a million items take 2 GB
POPULARITY = 0.5  # how much of an item's chance of being a negative is given back to it


class _TwoTowers(nn.Module):
    def __init__(self, tower: nn.Module, embed: Callable[[Array], Tensor]) -> None:
        super().__init__()
        self.tower = tower
        self.embed = embed

    def forward(self, batch: Batch) -> Tensor:
        rows, places = np.unique(np.concatenate([batch.left, batch.items]), return_inverse=True)
        vectors = self.embed(rows)
        device = vectors.device
        left, items = vectors.index_select(0, torch.from_numpy(places).to(device)).tensor_split([len(batch.left)])
        logits = (left @ items.T).float() / TEMPERATURE - POPULARITY * torch.from_numpy(batch.log_chances).to(device)
        logits = logits.masked_fill(torch.from_numpy(batch.also_right).to(device), -1e4)
        return functional.cross_entropy(logits, torch.arange(len(left), device=device))


def _validator(
    model: _TwoTowers, left: Array, targets: Array, item_count: int, most_items: int
) -> Callable[[], float] | None:
    """NDCG@100 of the targets, among themselves and an even sample of the other items."""
    if len(left) < 20:
        return None
    items = np.union1d(targets, np.arange(0, item_count, 1 + item_count // most_items))

    def embed(rows: Array) -> Array:
        with mixed_precision(training_device()):
            return torch.cat([model.embed(part) for part in np.array_split(rows, 1 + len(rows) // 8192)]).cpu().numpy()

    return lambda: float(ndcg(target_ranks(items[nearest(embed(left), embed(items), 100)[1]], targets), 100).mean())


def _default_width(documents: Documents, items: int) -> int:
    """Random vectors keep n texts apart in a width that grows as log n. Ids alone have no words to keep apart."""
    width = min(WIDTH_A_NAT * np.log(max(items, 100)), WIDEST)
    if not documents.has_text()[:items].any():
        width /= 3
    return 64 * round(width / 64)


def fit_encoder(
    examples: Examples,
    columns: list[str],
    cases: pa.Table,
    config: EncoderConfig,
    seed: int = 0,
    previous: Encoder | None = None,
    rank: int = 0,
    processes: int = 1,
) -> tuple[Encoder, History]:
    """`cases` (query, previous_id, item_id) choose when to stop. A `previous` DSSM lends its vectors as the start."""
    torch.manual_seed(seed)
    dssm = config.model == "dssm"
    items = examples.item_count
    ids = examples.documents.ids[: examples.item_count]
    size, extra = (1024, 256) if dssm else (64, 0)
    usual_epochs = 4 if dssm else 1
    epochs = usual_epochs if config.epochs is None else config.epochs
    pairs = 2 * max(len(examples.left), items) if dssm else len(examples.left)
    steps = -(-min(config.max_steps, -(-epochs * pairs // size)) // processes)
    if dssm:
        vocabulary = new_vocabulary(examples.documents, examples.active_ids(), config.max_features)
        examples = examples.with_snippets(min(200_000, 1 + steps * size // 2), np.random.default_rng(seed))

    asked = np.asarray(pc.is_valid(cases[Columns.QUERY]))
    left = np.where(asked, len(examples.documents.ids) + np.arange(len(cases)), positions(cases[Columns.PREVIOUS], ids))
    targets = positions(cases[Columns.ITEM], ids)
    usable = (left >= 0) & (targets >= 0) & (asked | ~asked.any())
    documents = examples.documents.joined(Documents.of_queries(cases[Columns.QUERY]))

    optimizer: torch.optim.Optimizer
    if dssm:
        old = previous.tower if previous and isinstance(previous.tower, Dssm) else None
        width = config.width or (old.vectors.shape[1] if old else _default_width(documents, items))
        warm = old and old.vectors.shape[1] == width
        vectors = old.vectors_of(vocabulary.keys) if old and warm else random_vectors(vocabulary.keys, width)
        bags = BagTower(vocabulary, vectors, documents).to(training_device())
        model = _TwoTowers(bags, bags.forward)
        # With no text to keep matching, ids can move as far as they need.
        rate = (config.learning_rate or (0.2 if documents.has_text()[:items].any() else 1.0)) / (3 if warm else 1)
        groups = [{"params": [bags.vectors.weight], "lr": rate}, {"params": [bags.gains.weight], "lr": rate / 3}]
        optimizer = RowAdagrad(groups)
    else:
        from sidflow.lib.encoder.transformer import Transformer

        transformer = Transformer(config.model)
        texts = documents.texts()
        model = _TwoTowers(transformer, lambda rows: transformer(texts.take(rows).to_pylist()))
        optimizer = torch.optim.AdamW(model.parameters(), config.learning_rate or 1e-4, fused=True)

    history = History()
    if steps and len(examples.left):
        rounds = min(steps, 4 if dssm else 3)
        batches = examples.batches(size, extra, np.random.default_rng([seed, rank]))
        validate = _validator(model, left[usable], targets[usable], items, 100_000 if dssm else 5000)
        schedule = Schedule(rounds, -(-steps // rounds))
        history = train(model, [optimizer], batches, schedule, "encoder", validate)
    return Encoder(bags.finished() if dssm else transformer, columns), history
