import pytest
import torch

from sidflow import SemanticIdEmbedding
from sidflow.lib.devices import training_device
from sidflow.lib.errors import InputError


def test_it_stands_in_for_a_table_within_its_budget(write_ids):
    path, index = write_ids(removed=[1])
    embedding = SemanticIdEmbedding(path, [None, *index], 8, budget=500).to(training_device())
    rows = torch.tensor([[0, 5], [60, 5]], device=training_device())
    embedding(rows).sum().backward()
    assert sum(each.numel() for each in embedding.parameters()) <= 500 and embedding.weight.shape == (61, 8)
    assert torch.equal(embedding(rows), embedding.weight[rows]) and not embedding.weight[0].any()
    assert embedding.rows.weight.grad.any() and not embedding.rows.weight.grad[0].any()
    assert len(embedding.weight.unique(dim=0)) == 61


def test_an_item_added_later_is_nearest_to_those_that_share_its_prefix_and_survives_saving(write_ids):
    torch.manual_seed(0)
    (path, index), (later, everything) = write_ids(), write_ids(61, name="later.parquet")
    embedding = SemanticIdEmbedding(path, list(index), 512, budget=200 * 512)
    before = embedding.weight
    embedding.add_items(later, ["i60"])
    nearest = (before @ embedding.weight[60]).argmax()
    assert torch.equal(embedding.weight[:60], before) and everything[f"i{nearest}"][:2] == everything["i60"][:2]
    loaded = SemanticIdEmbedding(later, ["i0"], 512, budget=200 * 512)
    loaded.load_state_dict(embedding.state_dict())
    assert torch.equal(loaded.weight, embedding.weight)


def test_unknown_items_another_generation_and_a_tiny_budget_are_refused(write_ids):
    path = write_ids()[0]
    with pytest.raises(InputError, match="no ID for 1 items: 'gone'"):
        SemanticIdEmbedding(path, ["i1", "gone"], 8, 500)
    with pytest.raises(InputError, match="too small"):
        SemanticIdEmbedding(path, ["i1"], 8, 31)
    with pytest.raises(InputError, match="generation 2, and these embeddings are of 1"):
        SemanticIdEmbedding(path, ["i1"], 8, 500).add_items(write_ids(generation=2, name="2.parquet")[0], ["i2"])
