import numpy as np
import pyarrow as pa
import pytest
import torch

from sidflow.lib.encoder.bags import BagTower
from sidflow.lib.encoder.config import EncoderConfig
from sidflow.lib.encoder.documents import Documents, text_columns
from sidflow.lib.encoder.dssm import new_vocabulary
from sidflow.lib.encoder.encoder import Encoder
from sidflow.lib.encoder.examples import Examples
from sidflow.lib.encoder.fit import fit_encoder
from sidflow.lib.encoder.ngrams import random_vectors
from sidflow.lib.errors import InputError
from sidflow.lib.text import normalize

TITLES = ["red wool scarf", "steel kettle 2l", "denim jacket", "高级法式长款大衣", "夏季舞蹈鞋女式", "Чайник стальной"]


def table(rows, *names):
    layout = pa.schema((name, pa.float64() if name == "weight" else pa.string()) for name in names)
    return pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in rows], layout)


def trained(items, pairs=(), neighbours=(), **settings):
    columns = text_columns(items)
    pairs, neighbours = table(pairs, "query", "item_id", "weight"), table(neighbours, "item_id", "other_id", "weight")
    cases = table([], "query", "previous_id", "item_id")
    return fit_encoder(Examples.of(items, columns, pairs, neighbours), columns, cases, EncoderConfig(**settings))[0]


@pytest.fixture
def items():
    return pa.table({"item_id": list("abcdef"), "title": TITLES})


def best(encoder, items, *queries):
    return "".join("abcdefg"[row] for row in (encoder.queries(pa.array(queries)) @ encoder.items(items).T).argmax(1))


def test_normalising_folds_case_width_and_punctuation():
    texts = pa.array(["  Gears-of  WAR ３!", "null", None, "???", "हिन्दी"])  # noqa: RUF001
    assert normalize(texts).to_pylist() == ["gears of war 3", "null", "", "", "हिन्दी"]


def test_items_with_no_clicks_are_found_by_their_text_in_any_script(items):
    assert best(trained(items), items, "wol scarf", "KETTLE", "大衣", "舞蹈鞋", "чайник") == "abdef"


def test_clicks_teach_words_that_no_title_has(items):
    encoder = trained(items, [("muffler", "a", 1), ("teapot", "b", 1), ("trucker", "c", 1)], epochs=1500)
    assert best(encoder, items, "muffler", "teapot", "trucker") == "abc"


def test_words_that_training_never_saw_still_match(items):
    later = pa.concat_tables([items, pa.table({"item_id": ["g"], "title": ["xylophone mallets"]})])
    assert best(trained(items), later, "xylophones") == "g"


def test_items_with_no_text_are_placed_by_their_company(rng):
    items = pa.table({"item_id": [str(n) for n in range(60)]})
    neighbours = [(str(n), str(other), 1) for n in range(60) for other in rng.choice(20, 6) * 3 + n % 3 if other != n]
    vectors = trained(items, neighbours=neighbours, epochs=30).items(items)
    nearest = (vectors @ vectors.T - 2 * np.eye(60)).argmax(1)
    assert (nearest % 3 == np.arange(60) % 3).all()


def test_a_vector_depends_neither_on_its_batch_nor_on_saving(items, tmp_path):
    encoder = trained(items)
    encoder.save(tmp_path)
    np.testing.assert_array_equal(Encoder.load(tmp_path).items(items[3:4]), encoder.items(items)[3:4])


def test_training_twice_gives_the_same_vectors():
    from sidflow.lib.shop import generate_shop

    items = generate_shop(items=1500, searches=10).items
    np.testing.assert_array_equal(trained(items).items(items), trained(items).items(items))


def test_the_bags_gradients_are_those_of_the_plain_product(items):
    documents = Documents.of_items(items, ["title"])
    vocabulary = new_vocabulary(documents, documents.ids, 1000)
    tower, rows = BagTower(vocabulary, random_vectors(vocabulary.keys, 8), documents), np.array([4, 0, 1])
    tables, direction = (tower.vectors.weight, tower.gains.weight), torch.randn(3, 8)
    torch.nn.init.normal_(tower.gains.weight)
    plain = torch.nn.functional.normalize(torch.tensor(tower.weights[rows].toarray()) @ (tables[0] * tables[1].exp()))
    for found, expected in zip(
        *(torch.autograd.grad(each, tables, direction) for each in (tower(rows), plain)), strict=True
    ):
        torch.testing.assert_close(found.to_dense(), expected)


def test_prices_links_and_ids_are_not_read_as_text():
    row = {
        "item_id": "a",
        "about": "soft",
        "brand": "Acme",
        "price": "9.5",
        "photo": "https://x/y",
        "seller_id": "ab",
        "name": "Cap",
    }
    assert text_columns(pa.Table.from_pylist([row])) == ["name", "brand", "about"]


def test_a_transformer_from_a_folder_is_fine_tuned_and_saved(items, tmp_path):
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "muffler", "teapot", *" ".join(TITLES[:3]).split()]
    BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(tmp_path / "base")
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(tmp_path / "base")
    pairs = [("muffler", "a", 1), ("teapot", "b", 1), ("red", "c", 1)]
    trained(items, pairs, model=str(tmp_path / "base"), epochs=1000, learning_rate=3e-3).save(tmp_path)
    assert best(Encoder.load(tmp_path), items[:3], "muffler", "teapot", "red") == "abc"
    with pytest.raises(InputError, match="Cannot load the model"):
        trained(items, pairs, model=str(tmp_path / "base" / "nothing"))
