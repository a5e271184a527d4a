"""The DSSM: a text's vector is the TF-IDF-weighted sum of its features' vectors, for queries and items alike.

Every feature starts from a fixed random vector, so the model matches words before any training, and goes on
matching words that training never saw. Encoding needs no torch.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from safetensors.numpy import save_file
from scipy import sparse

from sidflow.lib.arrays import Array
from sidflow.lib.digests import digests
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.ngrams import bags, id_bags, random_vectors
from sidflow.lib.idmap import sorted_positions
from sidflow.lib.index.vectors import dot
from sidflow.lib.kernels import kernel
from sidflow.lib.mapped import mapped_tensors

DETAILS_WEIGHT = 0.5  # of an item's other attributes, against its title
ID_WEIGHT = 0.3  # of the vector that an item learns from its events
UNKNOWN_WEIGHT = 0.25  # a feature with no learned vector still matches itself, but is mostly noise
WEIGHTS_BEFORE_FORMAT_3 = 0.5, 0.3  # the first two, which earlier files did not store
CHUNK = 4096


@kernel
def _tf_idf(starts: Array, columns: Array, idf: Array, is_known: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The data, indices and edges of a CSR matrix: the weighted sum of each document's fields, at unit length.

    `starts` is (title, details and id; documents + 1), into `columns`. The next two are (features,).
    """
    data = np.empty(len(columns), np.float32)
    indices = np.empty(len(columns), np.int32)
    edges = np.zeros(starts.shape[1], np.int32)
    counts = np.zeros(len(idf), np.int32)
    places = np.full(len(idf), -1)
    values = np.empty(len(idf), np.float32)
    count = 0
    for document in range(len(edges) - 1):
        for field in range(3):
            own = columns[starts[field, document] : starts[field, document + 1]]
            weight = weights[field]
            squares = 0.0
            if field == 2 and len(own):
                # An id with no learned vector is noise beside text. Alone, it still tells items apart.
                weight = weight * is_known[own[0]] + (count == edges[document])
            if not weight:
                continue
            for column in own:
                counts[column] += 1
            for column in own:
                if counts[column] > 0:
                    values[column] = idf[column] * (1 + np.log(counts[column]) if counts[column] > 1 else 1)
                    squares += values[column] ** 2
                    counts[column] = -1  # weighed, and not yet added
            for column in own:
                if counts[column]:
                    if places[column] < edges[document]:
                        places[column] = count
                        indices[count] = column
                        data[count] = 0
                        count += 1
                    data[places[column]] += values[column] * weight / max(np.sqrt(squares), 1e-9)
                    counts[column] = 0
        edges[document + 1] = count
    return data[:count], indices[:count], edges


@kernel
def _directions(weights: Array, columns: Array, edges: Array, vectors: Array) -> Array:
    """A CSR matrix times the (features, width) vectors, with each row at unit length."""
    sums = np.zeros((len(edges) - 1, vectors.shape[1]), np.float32)
    for row in range(len(sums)):
        own = sums[row]
        for entry in range(edges[row], edges[row + 1]):
            weight = weights[entry]
            vector = vectors[columns[entry]]
            for place in range(len(own)):
                own[place] += weight * vector[place]
        own /= np.float32(max(np.sqrt(dot(own, own)), 1e-20))
    return sums


@dataclass
class Vocabulary:
    keys: Array  # sorted uint64
    idf: Array  # one for each key, then one for unknown features
    details_weight: float = DETAILS_WEIGHT
    id_weight: float = ID_WEIGHT

    def find(self, keys: Array) -> Array:
        """Each key's row, or -1."""
        return sorted_positions(keys, self.keys)

    def entries(self, documents: Documents) -> tuple[tuple[Array, Array, Array], Array]:
        """As `weigh`, with the arrays of the matrix. SciPy's checks of them take longer than encoding a query."""
        fields = bags(documents.titles), bags(documents.details), id_bags(documents.ids)
        keys, columns = np.unique(np.concatenate([field.keys for field in fields]), return_inverse=True)
        rows = self.find(keys)
        starts = np.array([field.starts for field in fields])
        starts[1:] += starts[:-1, -1].cumsum()[:, None]
        weights = np.array([1, self.details_weight, self.id_weight])
        return _tf_idf(starts, columns, self.idf[rows], rows >= 0, weights), keys

    def weigh(self, documents: Documents) -> tuple[sparse.csr_array, Array]:
        """(documents, features) weights, and the key of each feature."""
        entries, keys = self.entries(documents)
        return sparse.csr_array(entries, shape=(len(documents.ids), len(keys))), keys


BLANK = Vocabulary(np.empty(0, np.uint64), np.ones(1, np.float32))


def chunks(documents: Documents) -> list[Documents]:
    if 0 < len(documents.ids) <= CHUNK:
        return [documents]
    return [Documents(*(field[at : at + CHUNK] for field in documents)) for at in range(0, len(documents.ids), CHUNK)]


def new_vocabulary(documents: Documents, learned_ids: pa.Array, most: int) -> Vocabulary:
    """The features that at least three texts share, and the ids of items with events (most active first)."""
    seen = []
    for chunk in chunks(documents._replace(ids=pa.repeat("", len(documents.ids)))):
        weights, keys = BLANK.weigh(chunk)
        seen.append(pa.table({"key": keys, "texts": np.bincount(weights.indices, minlength=len(keys))}))
    counted = pa.concat_tables(seen).group_by("key").aggregate([("texts", "sum")])
    counted = counted.filter(pc.field("texts_sum") >= min(3, 1 + len(documents.ids) // 5000))
    counted = counted.sort_by([("texts_sum", "descending"), ("key", "ascending")])
    ids = digests(learned_ids[: max(most // 2, most - len(counted))])
    counted = counted[: most - len(ids)]
    keys, first = np.unique(np.concatenate([counted["key"].to_numpy(), ids]), return_index=True)
    texts = np.append(np.concatenate([counted["texts_sum"].to_numpy(), np.ones(len(ids))])[first], 1)
    idf = (np.log((len(documents.ids) + 1) / (texts + 1)) + 0.5).astype(np.float32)
    idf[-1] *= UNKNOWN_WEIGHT
    return Vocabulary(keys, idf)


@dataclass
class Dssm:
    vocabulary: Vocabulary
    vectors: Array  # (features, width) float16

    def vectors_of(self, keys: Array) -> Array:
        rows = self.vocabulary.find(keys)
        vectors = np.empty((len(keys), self.vectors.shape[1]), np.float32)
        vectors[rows >= 0] = self.vectors[rows[rows >= 0]]
        vectors[rows < 0] = random_vectors(keys[rows < 0], vectors.shape[1])
        return vectors

    def encode(self, documents: Documents) -> Array:
        """(n, width) unit vectors; zeros for an empty query. A row does not depend on the rows beside it."""
        sums = [np.empty((0, self.vectors.shape[1]), np.float32)]
        for chunk in chunks(documents):
            entries, keys = self.vocabulary.entries(chunk)
            sums.append(_directions(*entries, self.vectors_of(keys)))
        return np.concatenate(sums)

    def save(self, folder: Path) -> None:
        tensors = {"keys": self.vocabulary.keys, "idf": self.vocabulary.idf, "vectors": self.vectors}
        tensors["weights"] = np.array([self.vocabulary.details_weight, self.vocabulary.id_weight])
        save_file(tensors, folder / "dssm.safetensors")

    @classmethod
    def load(cls, folder: Path) -> Self:
        tensors = mapped_tensors(folder / "dssm.safetensors")
        weights = tensors["weights"].tolist() if "weights" in tensors else WEIGHTS_BEFORE_FORMAT_3
        return cls(Vocabulary(tensors["keys"], tensors["idf"], *weights), tensors["vectors"])


def sketch(documents: Documents, width: int) -> Array:
    """(n, width) vectors that match words, from no training at all."""
    return Dssm(BLANK, np.empty((0, width), np.float16)).encode(documents)
