import bz2
import gc
import gzip
import io
import json
import lzma
import os
import pickle
import threading
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arrowgraph.exceptions import InputError, NotFoundError
from arrowgraph.reading.files import expand
from arrowgraph.reading.lines import read_lines
from arrowgraph.reading.opening import open_source
from arrowgraph.reading.source import ColumnRequest, ReadOptions
from tests.reading.reading import read, write

TABLE = pa.table({"src": [1, 2], "dst": [3, 4]})


def zipped(data, *more):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        for name in ("in/edges", "__MACOSX/._edges", "README.txt", *more):
            files.writestr(name, data)
    return archive.getvalue()


def encoded(form):
    sink = io.BytesIO()
    if form == "parquet":
        pq.write_table(TABLE, sink)
    elif form in ("file", "stream"):
        with getattr(pa.ipc, f"new_{form}")(sink, TABLE.schema) as writer:
            writer.write(TABLE)
    elif form == "json":
        sink.write(b'{"src":1,"dst":3}\n{"src":2,"dst":4}\n')
    else:
        sink.write(b"src,dst\n1,3\n2,4\n")
    return sink.getvalue()


FORMS = ["csv", "json", "parquet", "file", "stream"]
CODECS = {
    "plain": bytes,
    "gz": lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]),
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
}


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("form", FORMS)
def test_content_tells_format_and_compression(tmp_path, form, codec):
    path = write(tmp_path / 'it\'s "a" [file].dat', CODECS[codec](encoded(form)))
    result = read(path)
    assert result.table == TABLE
    assert (result.chunks[0].origin, result.source.files) == (str(path), [path])


@pytest.mark.parametrize("codec", sorted(CODECS.keys() - {"plain"}))
def test_an_archive_that_is_cut_short(tmp_path, codec):
    data = CODECS[codec](b"src,dst\n" + b"".join(b"%d,1\n" % n for n in range(9000)))
    with pytest.raises(InputError, match="cut.dat.*damaged or cut short"):
        read(write(tmp_path / "cut.dat", data[:-20]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(b"1,2\n", "other"), "must hold one data file, and holds 2"),
        (zipped(b"1,2\n", "xl/workbook.xml"), "as a workbook"),
        (b"\0\0\0\0\x07\x02\x04", "Confluent's wire format"),
        (b"\0\0\x01\x86\xa1\x0ahello", "Confluent's wire format"),
        (b"\xc3\x01" + bytes(range(65, 80)), "single-object encoding"),
        (bytes(range(256)) * 4, "is not text, Parquet"),
        (encoded("parquet")[:-9], "as Parquet"),
        (gzip.compress(encoded("file")[:-9]), "/bad as Arrow IPC"),
    ],
    ids=range(8),
)
def test_files_that_hold_no_table(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path / "bad", content))


@pytest.mark.parametrize("form", FORMS)
def test_a_pipe_is_read_through_a_copy(tmp_path, form):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    writer = threading.Thread(target=pipe.write_bytes, args=[gzip.compress(encoded(form))])
    writer.start()
    result = read(pipe)
    writer.join()
    assert (result.table, result.chunks[0].origin) == (TABLE, str(pipe))
    assert result.source.split(ColumnRequest()) == []
    (copy,) = result.source.files
    del result
    gc.collect()
    assert not copy.parent.exists()


def test_expand(tmp_path):
    folder = tmp_path / "out [1]"
    junk = ["_SUCCESS", ".part-1.csv.crc", "_temporary/part-3.csv", "README.md"]
    two, ten, *_ = (write(folder / name, "x") for name in ["part-2.csv", "part-10.csv", *junk])
    assert expand(folder) == expand(f"{folder}/*") == expand(f"{tmp_path}/**/p*.csv") == [two, ten]
    assert expand([ten, folder, two.as_uri()]) == [ten, two]
    (tmp_path / "empty").mkdir()
    for missing in ("nothing.csv", "*.parquet", "empty"):
        with pytest.raises(NotFoundError):
            expand(tmp_path / missing)


def test_partition_folders_are_columns(tmp_path):
    root = tmp_path / "run=7" / "out"
    folders = ["day=2/kind=a%2Fb", "day=10/kind=007", "day=__HIVE_DEFAULT_PARTITION__/kind=x"]
    paths = [write(root / name / "part-0.parquet", encoded("parquet")) for name in folders]
    empty = write(root / "day=2/kind=a%2Fb/part-1.parquet", b"")
    write(root / "_SUCCESS", b"")
    for source in (root, f"{root}/*/*/*.parquet"):
        result = read(source)
        assert result.source.schema.names == ["src", "dst", "day", "kind"]
        assert result.rows[::2] == [(1, 3, 2, "a/b"), (1, 3, 10, "007"), (1, 3, None, "x")]
        assert result.chunks[-1].progress == 1
    assert read(root, verbatim=["day"]).columns["day"][0] == "2"
    assert open_source(root, ReadOptions(), without=[empty, *paths[:2]]).files == paths[2:]


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_pickled_parts_give_the_chunks_of_the_whole(tmp_path, form):
    for number in range(40):
        last = number == 39
        row = {"SRC" if last else "src": "007", "w": 0.5 if last else 1, "n": "x" if last else "1"}
        path = write(tmp_path / f"day={'late' if last else number}" / "part", b"")
        if form == "parquet":
            pq.write_table(pa.Table.from_pylist([row]), path)
        elif form == "json":
            write(path, json.dumps(row))
        else:
            write(path, "{},{},{}\n{},{},{}\n".format(*row, *row.values()))
    wanted = ColumnRequest(verbatim=["src"], numeric=["w"])
    parts = [pickle.dumps(part) for part in open_source(tmp_path, ReadOptions()).split(wanted)]
    chunks = [chunk for part in parts for chunk in pickle.loads(part).chunks(wanted)]
    whole = open_source(tmp_path, ReadOptions()).chunks(wanted)
    assert [(c.table, c.origin) for c in chunks] == [(c.table, c.origin) for c in whole]
    assert (len(parts), chunks[0].table["day"].to_pylist()) == (40, ["0"])
    assert b"day=17" not in parts[0]


def test_one_source_has_one_format(tmp_path):
    for form in ("csv", "parquet"):
        write(tmp_path / form, encoded(form))
    with pytest.raises(InputError, match="csv is delimited text, .*parquet is Parquet"):
        read(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_read_lines(tmp_path, encoding):
    lines = [f"é {n}" * (n % 3) for n in range(3000)]
    path = write(tmp_path / "lines", "\r\n".join(lines).encode(encoding))
    batches = list(read_lines(path, block_bytes=101))
    assert len(batches) > 100
    numbered = [pair for first, batch in batches for pair in enumerate(batch, first)]
    assert numbered == list(enumerate(lines, 1))


def test_a_table_that_is_named_like_a_note_is_data(tmp_path):
    for name in ("citation.csv", "license.parquet", "CITATION.cff", "LICENSE", "readme.txt"):
        (tmp_path / name).write_text("x")
    expected = [tmp_path / "citation.csv", tmp_path / "license.parquet"]
    assert expand(tmp_path) == expand(tmp_path / "*") == expected
