"""A Hugging Face model that reads its prompts once, and then one token at a time for each beam."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array


class _Head(nn.Module):
    """An output layer, for the last position and the `wanted` tokens. The others get nought."""

    def __init__(self, whole: nn.Module) -> None:
        super().__init__()
        self.whole = whole
        self.wanted: Tensor | None = None

    @property
    def weight(self) -> Any:  # some models look at its type
        return self.whole.weight

    def forward(self, states: Tensor) -> Tensor:
        whole = self.whole
        states = states[:, -1:]
        if self.wanted is None or type(whole) is not nn.Linear:  # an adapted or quantised layer cannot be cut
            return whole(states)  # type: ignore[no-any-return]
        bias = None if whole.bias is None else whole.bias[self.wanted]
        some = functional.linear(states, whole.weight[self.wanted], bias)
        return some.new_zeros(len(states), 1, whole.out_features).index_copy_(2, self.wanted, some)


def _replacing(module: nn.Module, path: list[str], new: nn.Module) -> nn.Module:
    """A shallow copy, so that the user's model stays as it is for other threads."""
    if not path:
        return new
    changed = copy.copy(module)
    changed._modules = module._modules | {path[0]: _replacing(module.get_submodule(path[0]), path[1:], new)}
    return changed


def _padded(prompts: list[list[int]], on_left: bool, device: torch.device) -> tuple[Tensor, Tensor]:
    """(prompts, length) tokens, and their mask."""
    rows = [torch.tensor(prompt, device=device) for prompt in prompts]
    tokens = nn.utils.rnn.pad_sequence(rows, True, -1, "left" if on_left else "right")
    return tokens.clamp(min=0), (tokens >= 0).long()


class Reader:
    """It has a row for each prompt at first. The model's own forward pass does the work, so its scaling holds."""

    def __init__(self, model: Any, prompts: list[list[int]], lead: list[int]) -> None:
        whole = model.get_output_embeddings()
        path = next(name for name, module in model.named_modules() if module is whole)
        self.head = _Head(whole)
        self.model = _replacing(model, path.split("."), self.head)
        self.cache: Any = None
        self.encoded: Tensor | None = None
        self.tokens, self.mask = _padded(prompts, not model.config.is_encoder_decoder, model.device)
        if model.config.is_encoder_decoder:
            self.encoded = model.get_encoder()(input_ids=self.tokens, attention_mask=self.mask)[0]
            start = [model.generation_config.decoder_start_token_id, *lead]
            self.tokens = self.tokens.new_tensor([start] * len(prompts))
        unwrapped = model.get_base_model() if hasattr(model, "get_base_model") else model  # PEFT's wrapper
        self.takes_positions = "position_ids" in inspect.signature(unwrapped.forward).parameters

    def logits(self, wanted: Array | None) -> Tensor:
        """(rows, vocabulary) for the next token. Only the `wanted` columns count, unless that is None."""
        self.head.wanted = None if wanted is None else self.tokens.new_tensor(wanted)
        unread = slice(None) if self.cache is None else slice(-1, None)
        inputs: dict[str, Any] = {"attention_mask": self.mask, "use_cache": True}
        if self.cache is not None:
            inputs["cache"] = self.cache
        if self.encoded is not None:
            inputs |= {"encoder_outputs": (self.encoded,), "decoder_input_ids": self.tokens[:, unread]}
        else:
            inputs["input_ids"] = self.tokens[:, unread]
            if self.takes_positions:
                inputs["position_ids"] = (self.mask.cumsum(1) - 1).clamp(min=0)[:, unread]
        output = self.model(**inputs, return_dict=True)
        self.cache = output.get("cache")  # a model that keeps none reads everything again
        return output.logits[:, -1].float()  # type: ignore[no-any-return]

    def advance(self, rows: Array, tokens: Array) -> None:
        """The new rows are these old ones, each followed by its token."""
        chosen = self.tokens.new_tensor(rows)
        self.tokens = torch.column_stack([self.tokens[chosen], self.tokens.new_tensor(tokens)])
        if self.encoded is None:
            self.mask = functional.pad(self.mask[chosen], (0, 1), value=1)
        else:
            self.mask = self.mask[chosen]
            self.encoded = self.encoded[chosen]
        if self.cache is not None:
            self.cache.reorder_cache(chosen)
