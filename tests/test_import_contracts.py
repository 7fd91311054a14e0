import grimp
import pytest

from tests.import_contracts import NoCircles


def circles(*imports):
    graph = grimp.ImportGraph()
    graph.add_module("p")
    for importer, imported in imports:
        graph.add_import(importer=importer, imported=imported)
    check = NoCircles("name", {}, {"packages": ["p"]}).check(graph, verbose=False)
    assert check.kept == (not check.metadata["circles"])
    return [set(circle) for circle in check.metadata["circles"]]


@pytest.mark.parametrize("first", ["p.a", "p"])
def test_a_circle_is_named(first):
    chain = (first, "p.b"), ("p.b", "p.c"), ("p.d", "p.b")
    assert circles(*chain, (first, "p.c")) == []
    assert circles(*chain, ("p.c", first)) == [{first, "p.b", "p.c"}]
