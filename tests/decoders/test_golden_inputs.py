"""Each golden case's text inputs give DeepGNN's bytes and answers, and damaged ones our errors."""

import random

import numpy as np
import pytest

import arrowgraph as ag
from arrowgraph import decoders
from arrowgraph.binary import BinaryWriter, MemoryGraph
from arrowgraph.reading.decoding.driver import decode_records
from arrowgraph.reading.source import ReadOptions
from tests.binary import golden
from tests.binary.answers import assert_same, sorted_rows
from tests.binary.test_golden_answers import as_arrays
from tests.support import fuzz_seeds


def text_inputs(case):
    inputs = golden.read(case, "case.json")["text_inputs"]
    assert inputs
    for each in inputs:
        decoder = getattr(decoders, each["decoder"])(**each["decoder_args"])
        yield golden.folder(case).parent / each["file"], decoder


def lines_of(path):
    return path.read_text("utf-8").removesuffix("\n").split("\n")


@pytest.mark.parametrize("case", golden.CASES)
def test_the_binary_writer_gives_the_golden_bytes(case, tmp_path):
    settings = golden.read(case, "case.json")
    count = settings["partition_count"]
    for path, decoder in text_inputs(case):
        folder = tmp_path / path.name
        folder.mkdir()
        for partition in range(count):
            with BinaryWriter(folder, partition, watermark=settings["watermark"]) as writer:
                for line in lines_of(path)[partition::count]:
                    writer.add(decoder.decode(line))
        written = {file.name: file.read_bytes() for file in folder.iterdir()}
        expected = {file.name: file.read_bytes() for file in golden.folder(case).iterdir()}
        # DeepGNN's converter, not its writer, adds these.
        del expected["meta.json"]
        assert written == {name: data for name, data in expected.items() if data or name in written}


# DeepGNN kept these cases' edges as they came, and a conversion sorts each node's.
UNSORTED = ("partitions3_split", "edge_cases")


def by_destination(ids, weights, types, counts):
    order = np.lexsort((ids, types, np.repeat(np.arange(len(counts)), counts.astype(int))))
    return ids[order], weights[order], types[order], counts


@pytest.mark.parametrize("case", golden.CASES)
def test_a_conversion_gives_the_golden_answers(case, tmp_path):
    for path, decoder in text_inputs(case):
        ag.convert(path, tmp_path / path.name, decoder=decoder, progress=False).verify()
        graph = MemoryGraph(tmp_path / path.name)
        for query in golden.read(case, "expected.json"):
            method = query["method"]
            found, expected = getattr(graph, method)(**query["args"]), as_arrays(query["result"])
            if method == "lastn_neighbors":
                found, expected = sorted_rows(*found), sorted_rows(*expected)
            if method == "neighbors" and case in UNSORTED:
                found, expected = by_destination(*found), by_destination(*expected)
            context = f"{path.name}: {method}({query['args']})"
            assert_same(found, expected, context, 1e-5 * ("neighbors" in method))


PIECES = [
    *',;|:/\\\t"[]{} -.e\0é²',
    *[
        "",
        "",
        "-1",
        "0",
        "9" * 20,
        "9" * 5000,
        "1e999",
        "nan",
        "null",
        "true",
        "[]",
        "{}",
        "\\ud800",
    ],
    *["binary", "bool", "float16", "sparse_", "feature", '"x"'],
]


@pytest.mark.parametrize("seed", fuzz_seeds(2))
def test_fuzzed_lines_end_in_records_or_in_our_own_errors(seed):
    rng = random.Random(seed)

    def damaged(line):
        for _ in range(rng.choice([1, 1, 2, 5])):
            at = rng.randrange(len(line) + 1)
            line = line[:at] + rng.choice(PIECES) + line[at + rng.choice([0, 1, 1, 3, 30]) :]
        return line

    for case in golden.CASES:
        for path, decoder in text_inputs(case):
            lines = [damaged(line) for line in rng.choices(lines_of(path), k=400)]
            (chunk,) = decode_records(
                lines, decoder, options=ReadOptions(), workers=1, skip_errors=True
            )
            chunk.nodes.validate(full=True)
            chunk.edges.validate(full=True)
            assert 0 < len(chunk.rejects) < len(lines)
            assert not [(lines[row - 1], why) for row, why in chunk.rejects if " raised " in why]
