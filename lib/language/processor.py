"""The constraint for Hugging Face's `generate`."""

import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessor

from sidflow.lib.arrays import Array
from sidflow.lib.errors import InputError
from sidflow.lib.language.vocabulary import Vocabulary

LEAST_SCORE = -1e4  # of a token that another processor has banned, so that an ID can always be finished


class SidLogitsProcessor(LogitsProcessor):  # type: ignore[misc]
    """Lets the model write one ID and then its end token. Scores are those of `beam_search`."""

    def __init__(self, vocabulary: Vocabulary, leading: Array | None) -> None:
        if vocabulary.end is None:
            raise InputError("The tokenizer needs an `eos_token`, with which `generate` ends an ID.")
        self.vocabulary = vocabulary
        self.leading = leading
        self.prompts = torch.empty(0, 0)
        self.length = 0

    def _written(self, input_ids: Tensor) -> Array:
        """(rows, any) tokens after the prompts, which may themselves end with an ID."""
        is_next_step = input_ids.shape[1] == self.length + 1 and torch.equal(
            input_ids[:, : self.prompts.shape[1]].cpu(), self.prompts
        )
        if not is_next_step:
            self.prompts = input_ids.cpu().clone()
        self.length = input_ids.shape[1]
        return input_ids[:, self.prompts.shape[1] :].numpy(force=True)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        vocabulary = self.vocabulary
        written = self._written(input_ids)
        result = torch.full_like(scores, -torch.inf)
        is_decoders_start = self.prompts.shape[1] == 1 and self.prompts[0].tolist() != vocabulary.lead
        lead = vocabulary.lead if is_decoders_start else []
        if written.shape[1] < len(lead):
            result[:, lead[written.shape[1]]] = 0
            return result
        nodes = vocabulary.walked(written[:, len(lead) :])
        if self.leading is not None:
            nodes[~self.leading[nodes]] = -1
        is_going = (nodes >= 0) & (vocabulary.trie.fan_out[nodes] > 0)
        places, children, numbers = vocabulary.following(nodes[is_going])
        rows = np.flatnonzero(is_going)[places]
        result[rows, numbers] = scores[rows, numbers].clamp(min=LEAST_SCORE)
        result[np.flatnonzero(~is_going), vocabulary.end] = 0
        result = result.log_softmax(1)
        if self.leading is not None:
            is_barred = ~self.leading[children]
            result[rows[is_barred], numbers[is_barred]] = -torch.inf
        return result
