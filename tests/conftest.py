import gc
import os

from hypothesis import HealthCheck, settings

from tests.support import skip_syncs

os.environ.setdefault("DGLBACKEND", "pytorch")  # else DGL writes to the home folder
# Set before any process starts, since a fork server keeps the variables that it began with.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

skip_syncs()
gc.set_threshold(50_000)  # imports and numba make millions of objects that stay

# Seeded, and without deadlines: a kernel's first call compiles it.
settings.register_profile(
    "arrowgraph",
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("arrowgraph")


def pytest_collection_finish():
    gc.freeze()  # each later collection would walk through all that the tests have imported
