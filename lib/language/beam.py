"""Beam search over a trie of IDs, with a language model's probabilities."""

from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.language.reader import Reader
from sidflow.lib.language.vocabulary import Vocabulary


class Beams(NamedTuple):
    """Each is (beams,)."""

    prompts: Array
    nodes: Array
    scores: Array  # log-probabilities
    rows: Array  # of the reader, at the node's parent

    def take(self, chosen: Array) -> Beams:
        return Beams(*(values[chosen] for values in self))

    def best(self, width: int) -> Beams:
        """Of each prompt; by prompt, and best first."""
        ordered = self.take(np.lexsort((-self.scores, self.prompts)))
        return ordered.take(np.arange(len(ordered.nodes)) - np.searchsorted(ordered.prompts, ordered.prompts) < width)


def _children(reader: Reader, vocabulary: Vocabulary, beams: Beams, whole_vocabulary: bool) -> Beams:
    """The beams are the reader's rows."""
    rows, children, numbers = vocabulary.following(beams.nodes)
    logits = reader.logits(None if whole_vocabulary else np.unique(numbers))
    own = logits[rows, numbers].numpy(force=True)
    if whole_vocabulary:
        totals = logits.logsumexp(1).numpy(force=True)
    else:
        totals = np.logaddexp.reduceat(own, np.searchsorted(rows, np.arange(len(beams.nodes))))
    return Beams(beams.prompts[rows], children, beams.scores[rows] + own - totals[rows], rows)


def beam_search(
    reader: Reader, vocabulary: Vocabulary, prompts: int, width: int, leading: Array | None, whole_vocabulary: bool
) -> Beams:
    """The best leaves of each prompt, among the (nodes,) `leading`. That mask changes no score."""
    trie = vocabulary.trie
    everyone = np.arange(prompts)
    going = Beams(everyone, np.zeros(prompts, np.int64), np.zeros(prompts), everyone)
    done = going.take(everyone[:0])
    while True:
        children = _children(reader, vocabulary, going, whole_vocabulary)
        if leading is not None:
            children = children.take(leading[children.nodes])
        beams = Beams(*map(np.append, done, children, strict=True)).best(width)
        # Among the tokens that can follow, an only one is certain, so the model need not be asked.
        ends = beams.nodes if whole_vocabulary else trie.past_only_children(beams.nodes)
        is_done = trie.fan_out[ends] == 0
        done = beams._replace(nodes=ends).take(is_done)
        going = beams.take(~is_done)
        if is_done.all():
            return done
        reader.advance(going.rows, vocabulary.numbers[trie.tokens[going.nodes]])
