import pyarrow as pa
import pytest

from arrowgraph.binary.mapped import summarize
from arrowgraph.binary.records import read_records
from tests.binary import golden, plain


@pytest.mark.parametrize("chunk_bytes", [1, 2000, 2**40])
def test_records_come_back_in_bounded_chunks(case, chunk_bytes):
    for number, records in enumerate(case.records):
        chunks = list(read_records(case.folder, number, chunk_bytes))
        assert all(len(each) <= 1 or each.nbytes <= 2.1 * chunk_bytes for each in chunks)
        found, expected = pa.concat_tables(chunks), plain.as_table(records)
        assert found.drop_columns("weight") == expected.drop_columns("weight")
        # An alias table cannot tell apart the weights of a node that is declared twice.
        for_each_id = [
            table.group_by(["src", "dst"])
            .aggregate([("weight", "sum")])
            .sort_by([("src", "ascending"), ("dst", "ascending")])
            for table in (found, expected)
        ]
        found_sums, sums = (each["weight_sum"].to_pylist() for each in for_each_id)
        assert found_sums == pytest.approx(sums, abs=1e-5)


def test_without_alias_files_a_node_gets_its_types_mean_weight(graph_of, tmp_path):
    graph_of([(1, -1, 0, 1), (2, -1, 0, 3)])
    (tmp_path / "node_0_0.alias").unlink()
    assert next(read_records(tmp_path, 0, 999))["weight"].to_pylist() == [2, 2]


def test_a_summary_has_each_slots_lengths(case, monkeypatch):
    monkeypatch.setattr("arrowgraph.binary.mapped._STEP", 7)
    summary = summarize(case.folder)
    for kind in ("node", "edge"):
        rows = [
            each[6] for own in case.records for each in own if (each[1] == -1) == (kind == "node")
        ]
        sizes = [
            [len(plain.payload(row[n])) for row in rows if len(row) > n and row[n] is not None]
            for n in range(5)
        ]
        assert summary[f"{kind}_count"] == len(rows)
        assert summary[f"{kind}_slots"] == [
            {"slot": slot, "rows": len(own), "min_bytes": min(own), "max_bytes": max(own)}
            for slot, own in enumerate(sizes)
            if own
        ]
    assert summary["watermark"] == (20 if case.temporal else None)


def test_a_summary_without_features():
    summary = summarize(golden.folder("nodes_only"))
    assert (summary["node_count"], summary["node_slots"], summary["edge_slots"]) == (2, [], [])
