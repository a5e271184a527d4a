"""Trained layers, for answering. For one request, torch takes several times as long over the same arithmetic."""

import numpy as np
from torch import Tensor, nn

from sidflow.lib.arrays import Array
from sidflow.lib.index.vectors import dot
from sidflow.lib.kernels import in_parallel, inner_kernel, kernel
from sidflow.lib.models.common import layers
from sidflow.lib.quantize.packing import aligned, round_up
from sidflow.lib.quantize.simd import TILE, load, multiply_add, repeat, store


def as_array(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)


@inner_kernel
def _linear(start: int, stop: int, x: Array, panels: Array, bias: Array, found: Array) -> None:
    """For a range of the (any, inputs, TILE) `panels` of the weights. It writes to (rows, outputs) `found`."""
    inputs = x.shape[1]
    outputs = found.shape[1]
    last = len(x) - 1
    for panel in range(start, stop):
        for row in range(0, len(x), 6):  # past the end, the last row is worked out again
            rows = (
                row,
                min(row + 1, last),
                min(row + 2, last),
                min(row + 3, last),
                min(row + 4, last),
                min(row + 5, last),
            )
            a = b = c = d = e = f = load(bias, panel * TILE, TILE)
            for at in range(inputs):
                weights = load(panels, (panel * inputs + at) * TILE, TILE)
                a = multiply_add(a, weights, repeat(x, rows[0] * inputs + at, TILE))
                b = multiply_add(b, weights, repeat(x, rows[1] * inputs + at, TILE))
                c = multiply_add(c, weights, repeat(x, rows[2] * inputs + at, TILE))
                d = multiply_add(d, weights, repeat(x, rows[3] * inputs + at, TILE))
                e = multiply_add(e, weights, repeat(x, rows[4] * inputs + at, TILE))
                f = multiply_add(f, weights, repeat(x, rows[5] * inputs + at, TILE))
            for place, sums in enumerate((a, b, c, d, e, f)):
                store(found, rows[place] * outputs + panel * TILE, sums)


class Linear:
    def __init__(self, layer: nn.Linear) -> None:
        self.outputs = layer.out_features
        padded = round_up(layer.out_features, TILE)
        weight = np.zeros((padded, layer.in_features), np.float32)
        self._bias = np.zeros(padded, np.float32)
        weight[: self.outputs] = as_array(layer.weight)
        if layer.bias is not None:
            self._bias[: self.outputs] = as_array(layer.bias)
        self._panels = aligned((padded // TILE, layer.in_features, TILE), np.float32)
        self._panels[:] = weight.reshape(-1, TILE, layer.in_features).transpose(0, 2, 1)

    def __call__(self, x: Array) -> Array:
        found = np.empty((len(x), len(self._bias)), np.float32)
        x = np.ascontiguousarray(x, np.float32)
        in_parallel(_linear, len(self._panels), len(x) * self._panels.size, x, self._panels, self._bias, found)
        return np.ascontiguousarray(found[:, : self.outputs])


@kernel
def _normalized(x: Array, weight: Array, bias: Array, epsilon: float) -> Array:
    """LayerNorm of (n, width) `x`, with a (width,) weight and bias."""
    found = np.empty_like(x)
    for row in range(len(x)):
        own = found[row]
        mean = x[row].sum() / np.float32(x.shape[1])
        for place in range(len(own)):
            own[place] = x[row, place] - mean
        scale = np.float32(1 / np.sqrt(dot(own, own) / len(own) + epsilon))
        for place in range(len(own)):
            own[place] = own[place] * scale * weight[place] + bias[place]
    return found


class LayerNorm:
    def __init__(self, layer: nn.LayerNorm) -> None:
        self._own = as_array(layer.weight), as_array(layer.bias), layer.eps

    def __call__(self, x: Array) -> Array:
        return _normalized(x, *self._own)


@inner_kernel
def apply_gelu(values: Array) -> None:
    """In place, by formula 7.1.28 of Abramowitz and Stegun, within 3e-7. Unlike `math.erf`, it vectorises."""
    for place in range(len(values)):
        x = values[place]
        z = min(abs(x) * np.float32(0.70710678), np.float32(8))
        series = np.float32(0.0001520143) + z * (np.float32(0.0002765672) + z * np.float32(0.0000430638))
        series = np.float32(0.0422820123) + z * (np.float32(0.0092705272) + z * series)
        power = np.float32(1) + z * (np.float32(0.0705230784) + z * series)
        for _ in range(4):
            power *= power
        values[place] = max(x, np.float32(0)) - np.float32(0.5) * abs(x) / power


class FeedForward:
    def __init__(self, layer: layers.FeedForward) -> None:
        norm, widen, _, narrow, _ = layer.layers
        self._norm = LayerNorm(norm)  # type: ignore[arg-type]
        self._widen = Linear(widen)  # type: ignore[arg-type]
        self._narrow = Linear(narrow)  # type: ignore[arg-type]

    def __call__(self, x: Array) -> Array:
        hidden = self._widen(self._norm(x))
        apply_gelu(hidden.ravel())
        return np.asarray(x + self._narrow(hidden))


@kernel
def _attended(projected: Array, firsts: Array, rows: Array, biases: Array) -> Array:
    """(rows, width). `projected` is (tokens, query key and value, heads, any), and `biases` (heads, distances)."""
    _, _, heads, size = projected.shape
    mixed = np.zeros((len(rows), heads, size), np.float32)
    weights = np.empty(biases.shape[1], np.float32)
    for number, row in enumerate(rows):
        count = row - firsts[row] + 1
        for head in range(heads):
            highest = np.float32(-np.inf)
            for gap in range(count):
                product = dot(projected[row, 0, head], projected[row - gap, 1, head])
                weights[gap] = product / np.float32(np.sqrt(size)) + biases[head, gap]
                highest = max(highest, weights[gap])
            total = np.float32(0)
            own = mixed[number, head]
            for gap in range(count):
                weight = np.exp(weights[gap] - highest)
                value = projected[row - gap, 2, head]
                total += weight
                for place in range(size):
                    own[place] += weight * value[place]
            for place in range(size):
                own[place] /= total
    return mixed.reshape(len(rows), heads * size)


class Attention:
    def __init__(self, layer: layers.Attention) -> None:
        self._norm = LayerNorm(layer.norm)
        self._project = Linear(layer.project)
        self._output = Linear(layer.output)
        self._biases = 10 * as_array(layer.distances)

    def __call__(self, x: Array, firsts: Array, rows: Array) -> Array:
        """For those `rows` of (tokens, width). `firsts` has the row at which each token's sequence begins."""
        projected = self._project(self._norm(x)).reshape(len(x), 3, len(self._biases), -1)
        return np.asarray(x[rows] + self._output(_attended(projected, firsts, rows, self._biases)))


class Transformer:
    """Of `layers.transformer`."""

    def __init__(self, stack: nn.Sequential) -> None:
        *blocks, norm = stack
        pairs = zip(blocks[::2], blocks[1::2], strict=True)
        self._blocks = [(Attention(first), FeedForward(second)) for first, second in pairs]  # type: ignore[arg-type]
        self._norm = LayerNorm(norm)  # type: ignore[arg-type]

    def last_states(self, x: Array, lengths: Array) -> Array:
        """(sequences, width), from their (tokens, width) inputs, one sequence after the other."""
        stops = lengths.cumsum()
        firsts = (stops - lengths).repeat(lengths)
        for number, (attention, feed_forward) in enumerate(self._blocks, 1):
            x = feed_forward(attention(x, firsts, stops - 1 if number == len(self._blocks) else np.arange(len(x))))
        return self._norm(x)
