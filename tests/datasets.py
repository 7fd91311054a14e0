"""Small datasets for tests of the conversion."""

import numpy as np
import pyarrow as pa

import arrowgraph as ag
from arrowgraph.storage.location import Remote, locate
from arrowgraph.storage.snapshot import Snapshot


def convert(source, dest, **options):
    return ag.convert(source, dest, progress=False, **options)


def rows(dataset, query):
    return dataset.sql(query).fetchall()


def column(dataset, query):
    return [value for (value,) in rows(dataset, query)]


def random_edges(count, *, seed=0, nodes=50, times=1000, text_keys=False):
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(0, nodes, (2, count))
    return pa.table(
        {
            "src": np.char.add("n", src.astype(str)) if text_keys else src,
            "dst": np.char.add("n", dst.astype(str)) if text_keys else dst,
            "time": rng.integers(0, times, count),
            "x": rng.random(count, np.float32),
        }
    )


def files_of(folder):
    """Each file's bytes, by its path in the folder."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def assert_tidy(place):
    """Beside the history and the index, there is just what the kept versions list."""
    folder = locate(place)
    kept = [Snapshot.open(folder, each["version"]) for each in ag.open(place).versions()]
    listed = {"meta.json", *(file.path for each in kept for file in each.meta.files)}
    found = folder.sizes() if isinstance(folder, Remote) else files_of(folder)
    others = ("_versions/", ".index/", ".arrowgraph-lock")
    left = {name for name in found if not name.startswith(others)}
    assert left == listed, left ^ listed
