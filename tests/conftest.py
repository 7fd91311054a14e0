import os

from hypothesis import HealthCheck, settings

from tests.support import skip_syncs

os.environ.setdefault("DGLBACKEND", "pytorch")  # else DGL writes to the home folder

skip_syncs()

# Seeded, and without deadlines: a kernel's first call compiles it.
settings.register_profile(
    "arrowgraph",
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("arrowgraph")
