import itertools
import linecache
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pyarrow as pa
import pytest

from arrowgraph.decoders import Decoder, EdgeListDecoder, JsonDecoder, TsvDecoder
from arrowgraph.exceptions import DecoderError
from arrowgraph.reading.decoding import driver
from arrowgraph.reading.decoding.driver import decode_records
from arrowgraph.reading.source import ReadOptions
from tests.reading.avro import files as avro
from tests.reading.decoding.random_records import expected_rows, random_records
from tests.reading.decoding.running import Calling, node, rows_of, run


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = psutil.Process().children()
    yield
    assert set(psutil.Process().children()) <= set(before)


@pytest.fixture
def eager(monkeypatch):
    """Any work at all is enough for a pool."""
    monkeypatch.setattr(driver, "_Run", type("Eager", (driver._Run,), {"_pool_pays": _has_begun}))


def _has_begun(run, progress):
    return run._seconds > 0


def with_process_id(number):
    yield node(number, np.array([os.getpid()]))


def process_ids(chunks):
    return {row["features"][0][1][0] for row in rows_of(chunks, "nodes")}


def test_several_processes_give_the_records_in_order():
    records = random_records(0, 1500)
    chunks = run(records, lambda record: [record], workers=3, insist=True, chunk_bytes=500_000)
    for table in ("nodes", "edges"):
        assert rows_of(chunks, table) == expected_rows(records, table)


def test_a_small_input_starts_no_process():
    assert process_ids(run(range(500), with_process_id, workers=4)) == {os.getpid()}


def test_enough_work_starts_processes_even_for_a_local_class():
    class Slow(Decoder):
        parallel = True

        def decode(self, line):
            time.sleep(0.002)
            yield node(line, np.array([os.getpid()]))

    assert len(process_ids(run(range(1000), Slow, workers=2))) == 3


@pytest.mark.parametrize("extra", ["int", {"type": "map", "values": "int"}])
def test_an_error_in_a_worker_has_its_file_record_and_traceback(extra, tmp_path):
    def failing(record):
        if record["n"] >= 2500:
            raise KeyError("no such colour")
        yield node(record["n"])

    rows = [{"n": n, "extra": 0 if extra == "int" else {}} for n in range(5000)]
    path = avro.write(
        tmp_path / "a.avro", avro.record(n="int", extra=extra), rows, sync_interval=99
    )
    with pytest.raises(DecoderError) as caught:
        run(path, failing, workers=2, insist=True)
    message = str(caught.value)
    assert message.startswith(f"{path}, record 2501: Calling raised KeyError: 'no such colour'")
    assert 'in failing\n    raise KeyError("no such colour")' in message
    assert "builder.py" not in message


def test_a_notebook_cells_traceback_has_its_source(monkeypatch):
    cell, names = "def decode(n):\n    assert n < 100, 'too far'\n", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, "<cell 1>", (0, None, cell.splitlines(True), "<cell 1>"))
    exec(compile(cell, "<cell 1>", "exec"), names)
    with pytest.raises(DecoderError, match='"<cell 1>", line 2, in decode\n +assert n < 100'):
        run(range(999), names["decode"], workers=2, insist=True)


def test_a_worker_starts_without_the_heavy_packages():
    def loaded(line):
        heavy = [name for name in ("pandas", "numba", "duckdb") if name in sys.modules]
        return [node(0, " ".join(heavy), (np.arange(2), np.ones(2)) if line["n"][0] % 2 else None)]

    table = pa.table({"n": [[n] for n in range(5000)]})
    rows = rows_of(run(table, loaded, workers=2, insist=True), "nodes")
    assert rows[-1]["features"][0][1] == ""


def test_an_error_stops_an_endless_source_and_a_stuck_worker():
    def decode(number):
        if number > 200:
            time.sleep(3600)
        return [node(200 // (200 - number))]

    with pytest.raises(DecoderError, match="record 201: Calling raised ZeroDivisionError"):
        run(itertools.count(), decode, workers=2, insist=True)


@pytest.mark.parametrize(
    ("die", "cause"),
    [
        (lambda: os._exit(3), "exited with status 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9 .* memory runs out"),
    ],
)
def test_a_worker_that_dies_is_an_error_even_when_skipping(die, cause):
    def decode(number):
        return die() if number == 100 else ()

    with pytest.raises(DecoderError, match=rf"records 65 to \d+: the process .*{cause}"):
        run(range(5000), decode, workers=2, insist=True, skip_errors=True)


NUMBERS = {}  # a worker would import this module, and count from 0 again


class Numbering(Decoder):
    def decode(self, line):
        yield node(NUMBERS.setdefault(line, len(NUMBERS)))


class NumberingSubclass(JsonDecoder):
    decode = Numbering.decode


@pytest.mark.parametrize("decoder", [Numbering, NumberingSubclass])
def test_a_decoder_that_says_nothing_sees_every_record(decoder, eager):
    NUMBERS.clear()
    notices = []
    chunks = run(range(4000), decoder, workers=2, notify=notices.append)
    assert [row["src"] for row in rows_of(chunks, "nodes")] == list(range(4000))
    (notice,) = notices
    assert "runs in one process" in notice and "workers=" in notice and "parallel = True" in notice


def test_our_decoders_and_an_instance_may_allow_processes():
    mine = Numbering()
    assert not driver.allows_processes(mine)
    mine.parallel = True
    assert all(map(driver.allows_processes, [mine, JsonDecoder, TsvDecoder(), EdgeListDecoder()]))


class Homebound:
    """Pickles, but does not load."""

    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize("obstacle", [threading.Lock(), Homebound()], ids=["lock", "no load"])
@pytest.mark.parametrize("place", ["decoder", "records"])
def test_what_cannot_travel_is_decoded_here(obstacle, place):
    decoder, notices = Calling(lambda pair: with_process_id(pair[0])), []
    decoder.held = obstacle if place == "decoder" else None
    records = [(number, obstacle if place == "records" else None) for number in range(2000)]
    chunks = run(records, decoder, workers=2, insist=True, notify=notices.append)
    assert [row["src"] for row in rows_of(chunks, "nodes")] == list(range(2000))
    assert process_ids(chunks) == {os.getpid()}
    assert len(notices) == 1


def test_the_source_is_read_only_a_little_ahead():
    source, options = itertools.count(), ReadOptions(chunk_bytes=1 << 20)
    decoder = Calling(lambda number: [node(number, np.zeros(1000, np.uint8))])
    chunks = decode_records(
        source, decoder, options=options, workers=2, skip_errors=False, insist=True
    )
    given = [len(chunk.nodes) for chunk in itertools.islice(chunks, 10)]
    chunks.close()
    assert max(given) < 1000
    assert next(source) - sum(given) < 2000


SCRIPT = """
import os, sys
import numpy as np
import duckdb
import arrowgraph as ag
from arrowgraph.decoders import Decoder

print("started")
connection = duckdb.connect()
STEP = connection.sql("SELECT 7").fetchall()[0][0]

class Mine(Decoder):
    def decode(self, line):
        yield line, line + STEP, 0, 1.0, None, None, [np.array([os.getpid()])]

ds = ag.convert(range(9000), sys.argv[1], decoder=Mine(), workers=2, binary=False, progress=False)
print(*ds.sql("FROM edges SELECT count(), max(dst-src), count(DISTINCT feature_0)").fetchall()[0])
"""


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "ds"]
    assert subprocess.check_output(command, text=True) == "started\n9000 7 3\n"
