"""RQ-VAE: residual codes for the 32-dimensional latent of an autoencoder. Encoding needs no torch."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.errors import InputError
from sidflow.lib.quantize.estimators import ResidualQuantizer
from sidflow.lib.quantize.vectors import Vectors, as_block, as_vectors, check_finite, check_width, spans

TRAINING_VALUES = 1 << 26  # the networks train on an even sample of about this many numbers


class RQVAE(ResidualQuantizer):
    """A quantiser with centroids in a latent space. Takes the arguments of `ResidualQuantizer`, and `rqvae_steps`."""

    def __init__(self, sizes: Sequence[int] = (256, 256, 256), balance: bool = True, seed: int = 0, **options: Any):
        super().__init__(sizes, balance, seed, **{**options, "method": "rqvae"})
        if self.config.normalize:
            raise InputError("`normalize` is an option of residual k-means, not of the RQ-VAE.")
        self.weights: dict[str, Array] = {}

    @property
    def width(self) -> int:
        super().width  # noqa: B018  # raises when not fitted
        return len(self.weights["mean"])

    def _network(self, name: str, x: Array) -> Array:
        layers = sum(key.startswith(name) for key in self.weights) // 2
        for layer in range(layers):
            x = x @ self.weights[f"{name}.{2 * layer}.weight"].T + self.weights[f"{name}.{2 * layer}.bias"]
            if layer < layers - 1:
                x = np.maximum(x, 0)
        return x

    def _latent(self, x: Array) -> Array:
        """The latents. In float64, so that a row's code does not depend on the rows that it is multiplied with."""
        pieces = np.array_split(x, 1 + len(x) // 8192)
        scaled = ((piece.astype(np.float64) - self.weights["mean"]) / self.weights["scale"] for piece in pieces)
        return as_block(np.concatenate([self._network("encoder", piece) for piece in scaled]))

    def fit(self, x: Array | Vectors, **unused: Any) -> Self:
        """Fit on (n, d) vectors, in this process and from fresh weights."""
        from sidflow.lib.quantize.rqvae_training import Trainer

        vectors = as_vectors(x)
        if not vectors.shape[0]:
            raise InputError("There are no vectors to fit on.")
        stride = 1 + vectors.shape[0] * vectors.shape[1] // TRAINING_VALUES
        pieces = []
        for span, block in spans(vectors):
            check_finite(block, span.start)
            pieces.append(block[-span.start % stride :: stride].astype(np.float32))
        sample = np.concatenate(pieces)
        trainer = Trainer(sample, self.config, self.seed)
        codebooks = trainer.train_jointly()
        # k-means on the final latents leaves no code unused and sets the prices; the decoder then adapts to it.
        self.weights = trainer.weights()
        latent = self._latent(sample)
        super().fit(latent, start=codebooks)
        *_, quantized = self._partial_sums(self._encode(latent)[0])
        trainer.train_decoder(quantized)
        self.weights = trainer.weights()
        return self

    def encode_blocks(self, x: Array | Vectors) -> Iterator[tuple[slice, Array, Array]]:
        vectors = as_vectors(x)
        check_width(vectors.shape[1], self.width)
        for span, block in spans(vectors):
            check_finite(block, span.start)
            codes = self._encode(self._latent(block))[0]
            yield span, codes, self._errors(block, codes)

    def alternatives(self, x: Array, count: int, first: Array | None = None) -> tuple[Array, Array]:
        return super().alternatives(self._latent(x), count, first)

    def _reconstruct(self, total: Array) -> Array:
        return np.asarray(self._network("decoder", total) * self.weights["scale"] + self.weights["mean"])

    def tensors(self) -> dict[str, Array]:
        return super().tensors() | {f"network.{name}": tensor for name, tensor in self.weights.items()}

    def load_tensors(self, tensors: dict[str, Array]) -> Self:
        self.weights = {name[8:]: tensor for name, tensor in tensors.items() if name.startswith("network.")}
        return super().load_tensors(tensors)
