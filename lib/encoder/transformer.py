"""A pretrained transformer as both towers: the mean of its last states, at unit length."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer
from transformers.utils import logging

from sidflow.lib.arrays import Array, unit_rows
from sidflow.lib.devices import training_device
from sidflow.lib.digests import digests
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.ngrams import random_vectors
from sidflow.lib.errors import InputError
from sidflow.lib.progress import progress

MAX_TOKENS = 64
BATCH = 64


class Transformer(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        logging.disable_progress_bar()
        try:
            self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.network = AutoModel.from_pretrained(
                name, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
            )
        except (OSError, ValueError) as error:
            cure = "`encoder.model` must be `dssm`, or the name or folder of a model with safetensors weights"
            raise InputError(f"Cannot load the model {name!r}: {cure}. ({str(error).splitlines()[0]})") from None
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.network.to(training_device()).eval()

    def forward(self, texts: list[str], show_progress: bool = False) -> Tensor:
        """(n, width) unit vectors. Texts of like length go together, so that little of the work is padding."""
        order = np.argsort([len(text) for text in texts], kind="stable")
        pooled = []
        starts = range(0, len(texts), BATCH)
        for at in progress(starts, "embedding") if show_progress else starts:
            batch = [texts[row] or " " for row in order[at : at + BATCH]]
            tokens = self.tokenizer(batch, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
            tokens = tokens.to(self.network.device)
            pooled.append((self.network(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1))
        return nn.functional.normalize(torch.cat(pooled).float())[np.argsort(order)]

    def encode(self, documents: Documents) -> Array:
        """As `Dssm.encode`. In float32, so that a vector hardly depends on its batch or its machine."""
        width = self.network.config.hidden_size
        texts = documents.texts().to_pylist()
        if not texts:
            return np.empty((0, width), np.float32)
        with torch.no_grad():
            vectors = self(texts, show_progress=True).cpu().numpy()
        blank = ~documents.has_text()
        ids = digests(documents.ids)
        vectors[blank] = random_vectors(ids[blank], width) * (ids[blank, None] != 0)
        return unit_rows(vectors)

    def save(self, folder: Path) -> None:
        self.network.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(str(folder))
