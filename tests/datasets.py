"""Small datasets for tests of the conversion."""

import numpy as np
import pyarrow as pa

import arrowgraph as ag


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
