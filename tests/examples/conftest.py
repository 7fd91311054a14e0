import pytest

from tests.released.programs import unpack
from tests.support import ROOT


@pytest.fixture
def examples(request, tmp_path_factory):
    """The folder of the scripts."""
    released = getattr(request, "param", None) == "first release"
    return (unpack(tmp_path_factory.mktemp("release")) if released else ROOT) / "examples"
