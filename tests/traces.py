"""Looking for a user in every file below a folder, and workspaces of earlier formats to look in."""

import io
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load

from sidflow.lib.digests import digests
from sidflow.storage import store
from support import ROOT


def traces(folder, user):
    """The files that have the id: in their bytes, in a Parquet value, or as a key of a tensor."""
    found, key = [], digests(pa.array([user]))
    for file in store.children(str(folder), recursive=True):
        content = store.read_bytes(file)
        if file.endswith(".parquet"):
            content += str(pq.ParquetFile(io.BytesIO(content)).read().to_pydict()).encode()
        if file.endswith(".safetensors"):
            keys = [each.view(np.uint64) for name, each in load(content).items() if name.endswith("keys")]
            content += user.encode() * any(key[0] in each for each in keys)
        if any(form in content for form in (user.encode(), key.tobytes(), str(key[0]).encode())):
            found.append(file)
    return found


def unpack(site, number):
    """A stored workspace, with its models where a registry keeps them. Returns its inputs, which lie outside it."""
    shutil.unpack_archive(ROOT / f"tests/fixtures/format-{number}.tar.xz", site.home)
    for model in (site.home / "models").iterdir():
        shutil.move(model, site.home / f"artifacts/models/m-{model.name}/artifacts")
    return {path.stem: path for path in (site.home / "inputs").rename(site.folder / "inputs").iterdir()}
