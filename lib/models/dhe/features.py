"""DHE's side features of a user: their profile, and the attributes of what they chose."""

import numpy as np
from scipy import sparse

from sidflow.lib.arrays import Array, unit_rows
from sidflow.lib.lazy_rows import LazyRows
from sidflow.lib.models.common import profiles
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log


def user_features(catalog: Catalog, log: Log) -> LazyRows:
    def of_users(users: Array) -> Array:
        rows, items = log.histories.take(users).pairs()
        items, columns = np.unique(items, return_inverse=True)
        chose = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(users), len(items)))
        described = profiles.profile_vectors(log.profiles.take(users))
        return np.hstack([unit_rows(chose @ catalog.attributes[items]), described / 4])

    return LazyRows(len(log.user_ids), catalog.attributes.width + profiles.WIDTH, of_users)
