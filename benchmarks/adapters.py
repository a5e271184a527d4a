"""The IDs in other people's models: `SidDecoder` and `SemanticIdEmbedding`."""

import re
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from common import BEST_BUY_COLUMNS, read, row, run_parts, sidflow, timed, workspace
from logs import PAPERS_SPLIT, SEEDS, Means, beauty, cases_of, with_ids
from transformers import AutoModelForCausalLM, AutoTokenizer

from sidflow import SemanticIdEmbedding, SidDecoder
from sidflow.lib.columns import Columns
from sidflow.lib.devices import training_device
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.ranking import ndcg, recall
from sidflow.lib.models.baselines.neural import SASRec
from sidflow.lib.models.common.config import SequenceConfig
from sidflow.lib.sids.coherence import measure_coherence
from sidflow.lib.sids.scheme import Scheme
from sidflow.lib.study.variants import variants
from sidflow.lib.training.loop import seeded

MODEL, BEAM, WIDTH = "distilbert/distilgpt2", 20, 64


def _random_ids(path, count):
    """Writes a table of 3 x 256 codes. Returns it, with a tokenizer that has its tokens."""
    scheme, rng = Scheme(sizes=[256] * 3, separators=256), np.random.default_rng(0)
    paths = np.sort(rng.integers(256**3, size=count))
    order, separators = rng.permutation(count), np.arange(count) - np.searchsorted(paths, paths)
    codes = np.column_stack(np.unravel_index(paths[order], scheme.sizes))
    table = scheme.table(pa.array(np.arange(count)).cast(pa.string()), codes, codes, separators[order], 1)
    pq.write_table(table, path)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left", pad_token="<|endoftext|>")
    tokenizer.add_tokens([token for level in scheme.vocabulary() for token in level])
    return table, tokenizer


def decoder(data):
    """Beside `generate` with `prefix_allowed_tokens_fn`, which looks prefixes up in a dictionary. The model is not
    fine-tuned, which changes nothing of the work."""
    with workspace("adapters") as folder:
        table, tokenizer = _random_ids(folder / "sids.parquet", 100_000)
        ours, model = SidDecoder(folder / "sids.parquet", tokenizer), AutoModelForCausalLM.from_pretrained(MODEL)
    torch.manual_seed(0)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    following, known = {}, tokenizer.get_vocab()
    for tokens in table["tokens"].to_pylist():
        numbers = [known[token] for token in tokens]
        for depth, number in enumerate(numbers):
            following.setdefault(tuple(numbers[:depth]), set()).add(number)

    def theirs(prompts):
        inputs = tokenizer(prompts, padding=True, return_tensors="pt")
        start = inputs["input_ids"].shape[1]
        written = model.generate(
            **inputs,
            prefix_allowed_tokens_fn=lambda _, tokens: list(following[tuple(tokens[start:].tolist())]),
            num_beams=BEAM,
            num_return_sequences=10,
            max_new_tokens=4,
            renormalize_logits=True,
            pad_token_id=tokenizer.eos_token_id,
        )
        return np.reshape(ours.item_ids(written[:, start:]), (len(prompts), 10)).tolist()

    queries = read(data / "bestbuy/clicks.csv")["query"].sample(8, random_state=0)
    row("prompts", "at once", "generate, s", "SidDecoder, s", "times as fast", "the same ten, in order")
    for history in 0, 20:
        shown = [" ".join(table["sid"][row * 20 :][:history].to_pylist()) for row in range(len(queries))]
        lines = (f"History: {each}\n" if each else "" for each in shown)
        prompts = [f"{line}Query: {q}\nGive the ID of the next click." for line, q in zip(lines, queries, strict=True)]
        for some in (prompts[:1], prompts)[: 1 if history else 2]:
            (slow, expected), (quick, found) = (
                timed(function, some, repeats=3) for function in (theirs, lambda some: ours.generate(model, some))
            )
            row(f"a query and {history} items", len(some), slow, quick, slow / quick, expected == found)


def trie(_):
    """Ten million items. A step finds and scores what can follow 20 beams, through the logits processor."""
    with workspace("adapters") as folder:
        table, tokenizer = _random_ids(folder / "sids.parquet", 10**7)
        beams = torch.tensor(tokenizer([f":{sid}" for sid in table["sid"][:BEAM].to_pylist()])["input_ids"])
        del table
        seconds, loaded = timed(SidDecoder, folder / "sids.parquet", tokenizer)
    processor, scores = loaded.logits_processor(), torch.randn(BEAM, len(tokenizer))
    steps = [[timed(processor, beams[:, :end], scores, pause=0)[0] for end in range(1, 5)] for _ in range(50)]
    vocabulary, nodes = loaded._vocabulary, 1 + np.arange(BEAM)
    lookup = timed(vocabulary.following, nodes, repeats=200, pause=0)[0]
    row("loading, s", "ms to find 20 beams' children", "ms a step of the logits processor")
    row(seconds, 1000 * lookup, 1000 * float(np.median(steps, 0).max()))


class _Ranker(SASRec):
    """With another source of the items' vectors."""

    def __init__(self, catalog, log, embedding, width):
        super().__init__(catalog, log, SequenceConfig(width=width, epochs=30, minutes=60))
        self.embedding = embedding

    def item_vectors(self, items):
        return self.embedding(items)

    def mark_learned(self):
        self.ids.learned |= True


class _Hashed(torch.nn.Embedding):
    def forward(self, items):
        return super().forward(items * 2_654_435_761 % (1 << 31) % self.num_embeddings)


def _bytes(module):
    return sum(each.nbytes for each in module.state_dict().values())


def embedding(data):
    """SASRec on Amazon Beauty, stopped on the validation events. The small tables have a quarter of the bytes."""
    events, test = beauty(data)
    with workspace("peers-beauty") as folder:
        catalog, log = with_ids(folder, events, read(data / "amazon_beauty/items.csv"), *PAPERS_SPLIT)
        ids, sids = catalog.table["item_id"].to_pylist(), folder / "sids.parquet"
        pq.write_table(pa.table({"item_id": ids, "tokens": catalog.tokens}), sids)
    quarter = len(ids) * WIDTH // 4
    least = SemanticIdEmbedding(sids, ids, WIDTH, quarter)
    index = (_bytes(least) - least.rows.weight.nbytes) // 4
    tables = {
        "SemanticIdEmbedding": lambda: SemanticIdEmbedding(sids, ids, WIDTH, quarter - index),
        "full table": lambda: torch.nn.Embedding(len(ids), WIDTH),
        "narrower table": lambda: torch.nn.Sequential(
            torch.nn.Embedding(len(ids), WIDTH // 4), torch.nn.Linear(WIDTH // 4, WIDTH, bias=False)
        ),
        "hashing trick": lambda: _Hashed(quarter // WIDTH, WIDTH),
    }
    cases, means = cases_of(test, log, catalog), Means("bytes", "validation", "Recall@10", "NDCG@10", "seconds")
    for seed in SEEDS:
        for name, make in tables.items():
            rng, table = seeded(seed), make()
            for weight in (each.weight for each in table.modules() if isinstance(each, torch.nn.Embedding)):
                weight.data *= 0.02
            model = _Ranker(catalog, log.training(), table, WIDTH).to(training_device())
            seconds, history = timed(model.fit, rng, Cases.held_out(log).validator(model))
            ranks = cases.ranks(model)
            means.add(name, seed, _bytes(table), max(history.scores), recall(ranks, 10), ndcg(ranks, 10), seconds)
    means.show()


def meaning(data):
    """What `diagnose` says of the study's kinds of ID on Amazon Beauty, from the validation events."""
    with workspace("peers-beauty") as folder:
        catalog, log = with_ids(folder, beauty(data)[0], read(data / "amazon_beauty/items.csv"), *PAPERS_SPLIT)
    ids, training = catalog.table["item_id"].combine_chunks(), log.training()
    cases = Cases.held_out(log, len(log))
    pairs = {Columns.PREVIOUS: cases.requests.histories.last(1).padded()[:, 0], Columns.ITEM: cases.targets}
    pairs = pa.table({name: ids.take(rows) for name, rows in pairs.items()})
    times = pa.array((86_400 * training.times).astype("int64"), pa.timestamp("s", "UTC"))
    events = {
        "owner": training.users,
        "item_id": ids.take(training.items),
        "weight": training.weights,
        "timestamp": times,
    }
    row("IDs", "bits", "seconds")
    for variant in variants(catalog, pa.table(events), [256] * 3, [0.03, 0.1, 0.3], 0):
        seconds, found = timed(measure_coherence, ids, variant.tokens, None, pairs)
        row(variant.name, found.bits, seconds)


def language_model(data):
    """The manual's example on Best Buy, with 20 minutes in place of its number of steps."""
    clicks, items = (read(data / f"bestbuy/{name}.csv") for name in ("clicks", "items"))
    example = re.search(
        r"```python\n(.*?)```", Path(__file__).parents[1].joinpath("docs/own-models.md").read_text(), re.S
    )[1]

    def twenty_minutes():
        steps, deadline = 0, time.monotonic() + 20 * 60
        while time.monotonic() < deadline:
            yield (steps := steps + 1)
        row("steps", steps)

    with workspace("adapters-bestbuy") as folder, chdir(folder):
        is_later = clicks["click_time"] >= "2011-10-25"
        for name, table in (
            ("events", clicks[~is_later]),
            ("later", clicks[is_later]),
            ("items", items),
        ):
            table.to_csv(f"{name}.csv", index=False)
        sidflow("run", "sids", "--events=events.csv", "--items=items.csv", *BEST_BUY_COLUMNS)
        sidflow("export", "sft", "--out=sft")
        torch.manual_seed(0)
        exec(example.replace("range(steps)", "twenty_minutes()"), {"twenty_minutes": twenty_minutes})
        row("", "cases", "MRR@5", "Recall@5")
        for each in sidflow("evaluate", "--events=later.csv", "--against=rankings.parquet", "-k5").answer["scores"]:
            row(each["name"], each["cases"], each["mrr"], each["recall"])


if __name__ == "__main__":
    run_parts(__doc__, decoder, trie, embedding, meaning, language_model)
