import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph.data.stream import stream_batches


def numbers(count, chunk=7):
    table = pa.table({"n": np.arange(count)})
    return lambda: pa.RecordBatchReader.from_batches(table.schema, table.to_batches(chunk))


def listed(stream):
    return [batch.n.tolist() for batch in stream]


@pytest.mark.parametrize("count", [0, 1, 20, 23])
@pytest.mark.parametrize("size", [1, 5, 50])
def test_batches_have_the_size_asked_for(count, size):
    expected = [list(range(count))[start : start + size] for start in range(0, count, size)]
    stream = stream_batches(numbers(count), ag.DFRow, size)
    assert listed(stream) == listed(stream) == expected
    whole = listed(stream_batches(numbers(count), ag.DFRow, size, drop_last=True))
    assert whole == expected[: count // size]


@pytest.mark.parametrize("pool", [1, 9, 1000])
def test_shuffling_depends_on_seed_and_epoch_alone(pool):
    def stream(seed, chunk=7):
        source = numbers(100, chunk)
        return stream_batches(source, ag.DFRow, 8, shuffle=True, seed=seed, shuffle_buffer=pool)

    shuffled = stream(1)
    first, second = listed(shuffled), listed(shuffled)
    assert sorted(n for batch in first for n in batch) == list(range(100))
    assert first == listed(stream(1, chunk=31))
    assert second != first != listed(stream(2))
    shuffled.set_epoch(1)
    assert listed(shuffled) == second


def test_a_source_that_fits_the_pool_is_shuffled_uniformly():
    stream = stream_batches(numbers(4), ag.DFRow, 4, shuffle=True, seed=0, shuffle_buffer=4)
    counts = np.unique([listed(stream)[0] for _ in range(1200)], axis=0, return_counts=True)[1]
    assert len(counts) == 24 and counts.min() > 25


def test_the_default_seed_comes_from_torch():
    def order(seed):
        torch.manual_seed(seed)
        return listed(stream_batches(numbers(30), ag.DFRow, 30, shuffle=True))

    assert order(0) == order(0) != order(1)


@pytest.mark.parametrize("shuffle", [False, True])
def test_memory_does_not_grow_with_the_source(shuffle):
    chunks = (pa.record_batch({"n": pa.repeat(i, 1000)}) for i in range(500))
    reader = pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), chunks)
    stream = stream_batches(lambda: reader, ag.DFRow, 300, shuffle=shuffle, shuffle_buffer=4000)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in stream]
    assert len(held) == 1667 and 0 < max(held) <= 3 * 4000 * 8


@pytest.mark.parametrize("options", [{"batch_size": 0}, {"batch_size": 1.5}, {"seed": -1}])
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ag.ArgumentError, match=next(iter(options))):
        stream_batches(numbers(3), ag.DFRow, **{"batch_size": 1} | options)


class Paper(ag.Batchable):
    key: str
    words: torch.Tensor
    topic: ag.CategoricalTensor


def test_a_query_streams_from_a_dataset(tmp_path):
    keys = [f"p{i}" for i in range(50)]
    topics = ["b" if i < 40 else "a" for i in range(50)]
    papers = pa.table({"k": keys, "words": [[i, i + 0.5] for i in range(50)], "topic": topics})
    sources = [
        ag.Nodes(papers, key="k", features=["words"], categorical=["topic"]),
        ag.Edges(pa.table({"src": keys[1:], "dst": keys[:-1]})),
    ]
    ds = ag.convert(sources, tmp_path / "papers", progress=False)
    stream = ds.batches("SELECT * FROM nodes ORDER BY id", Paper, 16, shuffle=True, seed=0)
    for _ in range(2):
        batches = list(stream)
        assert [batch.words.shape for batch in batches] == [(16, 2)] * 3 + [(2, 2)]
        assert len({batch.topic.categories for batch in batches}) == 1
        found = {
            paper.key: (paper.words[0].item(), paper.topic.categories[int(paper.topic)])
            for batch in batches
            for paper in batch
        }
        assert found == {key: (i, topics[i]) for i, key in enumerate(keys)}
        batches[0].words.zero_()
