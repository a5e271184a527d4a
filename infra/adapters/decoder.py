"""`SidDecoder`: a language model's answers, held to the items of a table."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from sidflow.lib.arrays import Array
from sidflow.lib.errors import InputError, some
from sidflow.lib.language.beam import beam_search
from sidflow.lib.language.reader import Reader
from sidflow.lib.language.vocabulary import Vocabulary, check_generation
from sidflow.readers.sid_tables import read_sid_tokens

Prompt = str | list[dict[str, str]]  # text, or a conversation for the tokenizer's chat template
Allowed = Collection[str | int] | None
TOKENS_AT_ONCE = 16_384  # of all the beams of a batch, each of which keeps its prompt's keys and values


class Found(NamedTuple):
    item_ids: list[str]  # best first
    scores: list[float]  # log-probabilities


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


class SidDecoder:
    """Holds a Hugging Face causal or encoder-decoder model to the items of a table of IDs.

    `sids` is a table from `export sids` or `tokenize`, the folder of `export sft`, or any tool's `.index.json`.
    """

    def __init__(self, sids: str | os.PathLike[str], tokenizer: Any) -> None:
        table = read_sid_tokens(os.fspath(sids))
        check_generation(tokenizer, table.generation)
        self.tokenizer = tokenizer
        self.generation = table.generation
        self._item_ids = table.item_ids
        self._vocabulary = Vocabulary(table.tokens, tokenizer)

    def _masks(self, allowed: Allowed) -> tuple[Array | None, Array | None]:
        """Of the items, and of the nodes that lead to them."""
        if allowed is None:
            return None, None
        if isinstance(allowed, str):
            raise InputError(f"`allowed` is a collection of item ids, not one id: write [{allowed!r}].")
        wanted = [str(item) for item in allowed]
        items = np.asarray(pc.is_in(self._item_ids, pa.array(wanted, self._item_ids.type)))
        if wanted and not items.any():
            raise InputError(f"The table has none of the allowed items: {some(wanted)}.")
        return items, self._vocabulary.trie.leading_to(items)

    def _tokens(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, str):
            encoded = self.tokenizer(prompt)
        else:
            encoded = self.tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=True)
        if not encoded["input_ids"]:
            raise InputError("A prompt is empty.")
        return list(encoded["input_ids"])

    def _check(self, model: Any, prompts: list[list[int]]) -> None:
        if self._vocabulary.numbers.max() >= model.get_input_embeddings().weight.shape[0]:
            raise InputError("The model lacks the IDs' tokens. Call `model.resize_token_embeddings(len(tokenizer))`.")
        longest = max(map(len, prompts), default=0)
        room = getattr(model.config, "max_position_embeddings", None) or np.inf
        if not model.config.is_encoder_decoder:
            room -= self._vocabulary.trie.depth - 1
        if longest > room:
            raise InputError(f"A prompt has {longest:,} tokens, and this model has room for {room:,}. Shorten it.")

    def search(
        self,
        model: Any,
        prompts: Sequence[Prompt],
        k: int = 10,
        beam: int = 20,
        allowed: Allowed = None,
        whole_vocabulary: bool = False,
    ) -> list[Found]:
        """The best `k` of the `allowed` items for each prompt, by a beam search that reads no generation settings.

        A token's probability is among those that can follow, or with `whole_vocabulary` among all of the model's.
        """
        if isinstance(prompts, str):
            raise InputError("`prompts` is a list. Write [prompt] for a single one.")
        if min(k, beam) < 1:
            raise InputError(f"`k` and `beam` must be 1 or more, not {k} and {beam}.")
        tokens = [self._tokens(prompt) for prompt in prompts]
        items, leading = self._masks(allowed)
        self._check(model, tokens)
        found = [Found([], []) for _ in tokens]
        width = max(k, beam)
        waiting = sorted(range(len(tokens)), key=lambda row: -len(tokens[row]))
        with _evaluating(model):
            while waiting:
                count = max(1, TOKENS_AT_ONCE // (width * len(tokens[waiting[0]])))
                batch = waiting[:count]
                waiting = waiting[count:]
                reader = Reader(model, [tokens[row] for row in batch], self._vocabulary.lead)
                beams = beam_search(reader, self._vocabulary, len(batch), width, leading, whole_vocabulary)
                for prompt, leaf, score, _ in zip(*beams, strict=True):
                    own = found[batch[prompt]]
                    rows = self._vocabulary.items_at(leaf)
                    rows = (rows if items is None else rows[items[rows]])[: k - len(own.scores)]
                    own.item_ids.extend(self._item_ids[row].as_py() for row in rows)
                    own.scores.extend([float(score)] * len(rows))
        return found

    def generate(
        self, model: Any, prompts: Sequence[Prompt], k: int = 10, beam: int = 20, **options: Any
    ) -> list[list[str]]:
        """As `search`, with only the item ids."""
        return [each.item_ids for each in self.search(model, prompts, k, beam, **options)]

    def logits_processor(self, allowed: Allowed = None) -> Any:
        """For `model.generate(logits_processor=[...])`. Each thread needs its own."""
        from sidflow.lib.language.processor import SidLogitsProcessor

        items, leading = self._masks(allowed)
        if items is not None and not items.any():
            raise InputError("No item is allowed, so there is nothing to generate.")
        return SidLogitsProcessor(self._vocabulary, leading)

    def item_ids(self, written: torch.Tensor) -> list[str | None]:
        """The item that each row of (n, length) tokens names, or None. The rows hold no prompt."""
        vocabulary = self._vocabulary
        found = list[str | None]()
        for row in written.numpy(force=True):
            is_code = np.isin(row, vocabulary.numbers) & (row != vocabulary.end)
            (node,) = vocabulary.walked(row[None, is_code.argmax() :])
            is_whole = node >= 0 and vocabulary.trie.fan_out[node] == 0
            found.append(self._item_ids[vocabulary.items_at(node)[0]].as_py() if is_whole else None)
        return found
