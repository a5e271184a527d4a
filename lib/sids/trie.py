"""The catalog's IDs as a tree of prefixes. Only its paths can be generated."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array, numbered
from sidflow.lib.digests import digests
from sidflow.lib.idmap import positions
from sidflow.lib.ragged import Ragged


class Trie:
    """Nodes are numbered depth by depth, from the root, 0. A node's children are a run of numbers.

    An ID that ends early stays at its last node for the remaining depths.
    """

    def __init__(self, ids: pa.Array) -> None:
        flat = pc.list_flatten(ids).dictionary_encode()
        if isinstance(flat, pa.ChunkedArray):
            flat = flat.combine_chunks()
        self.names = names = flat.dictionary.sort()  # so each level's tokens are a run of numbers
        self.keys = digests(names)
        numbers = positions(flat.dictionary, names)[np.asarray(flat.indices)]
        self.spelling = Ragged.of_lengths(numbers, np.asarray(pc.list_value_length(ids))).padded()  # (items, depth)
        self.paths = np.zeros((len(ids), self.spelling.shape[1] + 1), np.int64)  # (items, depth + 1) nodes
        parents = [np.array([-1])]
        tokens = [np.array([-1])]
        self.spans = []
        count = 1
        for depth, column in enumerate(self.spelling.T):
            going = column >= 0
            above = self.paths[:, depth]
            edges, places = numbered(above[going] * len(names) + column[going])
            self.paths[:, depth + 1] = above
            self.paths[going, depth + 1] = count + places
            parents.append(edges // len(names))
            tokens.append(edges % len(names))
            self.spans.append(slice(int(tokens[-1].min()), int(tokens[-1].max()) + 1))  # the tokens of this depth
            count += len(edges)
        self.parents = np.concatenate(parents)
        self.tokens = np.concatenate(tokens)
        nodes = np.arange(count)
        self.fan_out = np.bincount(self.parents[1:], minlength=count)
        stops = 1 + self.fan_out.cumsum()
        self.children = Ragged(nodes, stops - self.fan_out, stops)
        self.examples = np.zeros(count, np.int64)  # an item below each node; at a leaf, the item
        self.examples[self.paths] = np.arange(len(ids))[:, None]

    @property
    def depth(self) -> int:
        return len(self.spans)

    def leading_to(self, items: Array) -> Array:
        """(nodes,): those above any of the items that an (items,) mask has."""
        leads = np.zeros(len(self.parents), bool)
        leads[self.paths[items]] = True
        return leads

    def past_only_children(self, nodes: Array) -> Array:
        """Where each node leads with no choice to make: to a leaf, or to a node with several children."""
        for _ in range(self.depth):
            nodes = np.where(self.fan_out[nodes] == 1, self.children.starts[nodes], nodes)
        return nodes

    def allowed(self, nodes: Array, depth: int) -> Array:
        """(nodes, tokens of this depth): those that lead on from each node."""
        span = self.spans[depth]
        rows, children = self.children.take(nodes).pairs()
        allowed = np.zeros((len(nodes), span.stop - span.start), bool)
        allowed[rows, self.tokens[children] - span.start] = True
        return allowed
