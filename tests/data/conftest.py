import pytest

from tests.data import loaders


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return loaders.write(tmp_path_factory.mktemp("small") / "graph")
