"""The catalog's IDs as a tree of prefixes. Only its paths can be generated."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array
from sidflow.lib.digests import digests
from sidflow.lib.ragged import Ragged


class Trie:
    """Nodes are numbered depth by depth, from the root, 0. A node's children are a run of numbers.

    An ID that ends early stays at its last node for the remaining depths.
    """

    def __init__(self, ids: pa.Array) -> None:
        flat = pc.list_flatten(ids)
        names = pc.unique(flat).sort()  # so each level's tokens are a run of numbers
        self.keys = digests(names)
        numbers = np.asarray(pc.index_in(flat, names), np.int64)
        self.spelling = Ragged.of_lengths(numbers, np.asarray(pc.list_value_length(ids))).padded()  # (items, depth)
        self.paths = np.zeros((len(ids), self.spelling.shape[1] + 1), np.int64)  # (items, depth + 1) nodes
        parents, tokens, self.spans, count = [np.array([-1])], [np.array([-1])], [], 1
        for depth, column in enumerate(self.spelling.T):
            going, above = column >= 0, self.paths[:, depth]
            edges, places = np.unique(above[going] * len(names) + column[going], return_inverse=True)
            self.paths[:, depth + 1] = above
            self.paths[going, depth + 1] = count + places
            parents.append(edges // len(names))
            tokens.append(edges % len(names))
            self.spans.append(slice(int(tokens[-1].min()), int(tokens[-1].max()) + 1))  # the tokens of this depth
            count += len(edges)
        self.parents, self.tokens, nodes = np.concatenate(parents), np.concatenate(tokens), np.arange(count)
        self.children = Ragged(nodes, *(np.searchsorted(self.parents, nodes, side) for side in ("left", "right")))
        self.fan_out = self.children.lengths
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

    def allowed(self, nodes: Array, depth: int) -> Array:
        """(nodes, tokens of this depth): those that lead on from each node."""
        span, (rows, children) = self.spans[depth], self.children.take(nodes).pairs()
        allowed = np.zeros((len(nodes), span.stop - span.start), bool)
        allowed[rows, self.tokens[children] - span.start] = True
        return allowed
