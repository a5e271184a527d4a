"""A table's IDs, spelt in a Hugging Face tokenizer's numbers."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array
from sidflow.lib.errors import InputError, some
from sidflow.lib.ragged import Ragged
from sidflow.lib.sids.trie import Trie

_GENERATION = re.compile(r"<generation_(\d+)>")


def generation_token(generation: int) -> str:
    """No model writes it. Generations spell their IDs alike, so this is how a tokenizer tells which it was made for."""
    return f"<generation_{generation}>"


def check_generation(tokenizer: Any, generation: int | None) -> None:
    added = sorted(tokenizer.get_added_vocab().items(), key=lambda token: token[1])
    marks = [int(found[1]) for name, _ in added if (found := _GENERATION.fullmatch(name))]
    if marks and generation is not None and marks[-1] != generation:
        raise InputError(
            f"The tokenizer was made for generation {marks[-1]}, and the table is of generation {generation}, whose "
            "IDs name other items. Export the IDs of the model's own generation with --release, or fine-tune again."
        )


def _ended(ids: pa.Array, is_prefix: Array, end: str) -> pa.Array:
    """With `end` after the IDs that others begin with."""
    stops = np.asarray(pc.list_value_length(ids)).cumsum()
    flat = pc.list_flatten(ids).cast(pa.string())
    places = np.insert(np.arange(len(flat)), stops[is_prefix], len(flat))
    tokens = pa.concat_arrays([flat, pa.array([end])]).take(places)
    return pa.LargeListArray.from_arrays(np.append(0, stops + is_prefix.cumsum()), tokens)


class Vocabulary:
    """Every ID ends at a leaf of `trie`. Where another tool's IDs collide, a leaf has several items."""

    def __init__(self, ids: pa.Array, tokenizer: Any) -> None:
        self.trie = Trie(ids)
        self.end = tokenizer.eos_token_id
        if (is_prefix := self.trie.fan_out[self.trie.paths[:, -1]] > 0).any():
            if self.end is None:
                raise InputError("Some IDs begin with others, so the tokenizer needs an `eos_token` to end them with.")
            self.trie = Trie(_ended(ids, is_prefix, tokenizer.eos_token))
        known = tokenizer.get_vocab()
        names = self.trie.names.to_pylist()
        if lacking := [name for name in names if name not in known]:
            raise InputError(
                f"The tokenizer lacks {len(lacking):,} of the IDs' tokens: {some(lacking)}. Use the tokenizer that the "
                "model was fine-tuned with, to which `tokens.json` was added, and a table of that generation."
            )
        self.numbers = np.array([known[name] for name in names])  # of each of the trie's tokens
        target = tokenizer(text_target=names[0])["input_ids"]
        # What an encoder-decoder's answer begins with, such as BART's <s>.
        self.lead: list[int] = target[: target.index(self.numbers[0])] if self.numbers[0] in target else []
        leaves = self.trie.paths[:, -1]
        self._others: Ragged | None = None
        if np.count_nonzero(self.trie.fan_out == 0) < len(leaves):
            self._others = Ragged.of_pairs(leaves, np.arange(len(leaves)), len(self.trie.parents))

    def items_at(self, leaf: int) -> Array:
        return self._others[leaf] if self._others else self.trie.examples[leaf : leaf + 1]

    def following(self, nodes: Array) -> tuple[Array, Array, Array]:
        """For every child of each of the nodes: the place of its node, the child, and its token's number."""
        rows, children = self.trie.children.take(nodes).pairs()
        return rows, children, self.numbers[self.trie.tokens[children]]

    def walked(self, sequences: Array) -> Array:
        """The nodes that (n, length) numbers lead to, or -1. Whatever follows a whole ID is ignored."""
        nodes = np.zeros(len(sequences), np.int64)
        for column in sequences.T:
            going = np.flatnonzero((nodes >= 0) & (self.trie.fan_out[nodes] > 0))
            rows, children, numbers = self.following(nodes[going])
            is_taken = numbers == column[going[rows]]
            nodes[going] = -1
            nodes[going[rows[is_taken]]] = children[is_taken]
        return nodes
