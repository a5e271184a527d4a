"""The titles vectors: product titles embedded with MiniLM, cached outside the repository."""

import csv
from pathlib import Path

import numpy as np

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CACHE = Path.home() / ".cache" / "sidflow-benchmarks"


def embed(texts, batch=256):
    import torch
    from transformers import AutoModel, AutoTokenizer

    from sidflow.lib.training.loop import mixed_precision

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModel.from_pretrained(MODEL).eval()
    order = np.argsort([len(text) for text in texts])
    vectors = np.empty((len(texts), model.config.hidden_size), np.float32)
    for rows in np.array_split(order, max(1, len(order) // batch)):
        tokens = tokenizer(
            [texts[row] for row in rows], padding=True, truncation=True, max_length=64, return_tensors="pt"
        )
        with torch.inference_mode(), mixed_precision(torch.device("cpu")):
            states = model(**tokens).last_hidden_state.float()
        pooled = (states * tokens["attention_mask"][..., None]).sum(1)
        vectors[rows] = torch.nn.functional.normalize(pooled).numpy()
    return vectors


def cached_vectors(data, table, columns):
    path = CACHE / f"{Path(table).parent}.npy"
    if not path.exists():
        with open(Path(data) / table, newline="", encoding="utf-8") as file:
            texts = [" ".join(row[column] for column in columns) for row in csv.DictReader(file)]
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, embed(texts))
    return np.load(path)


def titles_vectors(data):
    return cached_vectors(data, "titles/titles.csv", ["title"])


def beauty_vectors(data):
    return cached_vectors(data, "amazon_beauty/items.csv", ["title", "brand", "category"])
