import errno
import os
import stat
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import arrowgraph as ag
from tests.datasets import convert, random_edges, rows
from tests.support import peer


class Handler(SimpleHTTPRequestHandler):
    """Python's own server, which ignores ranges, without listings. It may serve ranges."""

    def send_head(self):
        server, name = self.server, self.translate_path(self.path)
        if self.path.partition("?")[2] != server.query:
            return self.send_error(403)
        if name.endswith(".parquet") and server.status:
            return self.send_error(server.status)
        if not os.path.isfile(name):
            return self.send_error(404)
        if not (server.ranges and (asked := self.headers["Range"])):
            return super().send_head()
        first, last = map(int, asked.removeprefix("bytes=").split("-"))
        with open(name, "rb") as file:
            part = file.read()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", len(part))
        self.end_headers()
        self.wfile.write(part)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path):
    peer("aiohttp")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.query, server.status, server.ranges = "", None, True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("ranges", "query"), [(True, ""), (False, ""), (True, "sig=a/b")])
def test_a_dataset_is_read_over_http(tmp_path, server, ranges, query):
    server.ranges, server.query = ranges, query
    local = convert(random_edges(500, text_keys=True), tmp_path / "d", features=["x"])
    remote = ag.open(f"{server.url}/d" + (query and f"?{query}"))
    assert rows(remote, "FROM edges") == rows(local, "FROM edges")
    assert remote.to_ids(["n3"]).tolist() == local.to_ids(["n3"]).tolist()
    assert remote.verify() == local.verify()
    assert remote.graph().edge_x.equal(local.graph().edge_x)


def test_over_http_only_a_missing_file_is_damage(tmp_path, server):
    convert(random_edges(5), tmp_path / "d")
    server.status = 503
    with pytest.raises(ag.StoreError, match="Cannot reach .*503"):
        ag.open(f"{server.url}/d").sql("FROM edges")
    server.status = 404
    with pytest.raises(ag.DatasetError, match="is missing"):
        ag.open(f"{server.url}/d").sql("FROM edges")
    with pytest.raises(ag.DestinationError, match="only be read over HTTP"):
        convert(random_edges(5), f"{server.url}/d", mode="append")


@pytest.mark.parametrize("ending", ["day=*/*.csv", "day=[12]/e.csv", "**/e.csv", ""])
def test_globs_where_the_uri_names_an_account(tmp_path, monkeypatch, ending):
    registry = peer("fsspec.registry")

    class Azure(peer("fsspec.implementations.memory").MemoryFileSystem):
        """As adlfs, it makes `container/key` of `abfs://container@account/key`."""

        protocol, store, pseudo_dirs = "abfs", {}, [""]

        @classmethod
        def _strip_protocol(cls, path):
            host, _, key = path.removeprefix("abfs://").partition("/")
            return f"{host.partition('@')[0]}/{key}".rstrip("/")

    monkeypatch.setitem(registry._registry, "abfs", Azure)
    for day in (1, 2):
        Azure().pipe_file(f"box/logs/day={day}/e.csv", f"src,dst\n{day},0\n".encode())
    folder = "abfs://box@account.dfs.core.windows.net/logs"
    dataset = convert(f"{folder}/{ending}", tmp_path / "d")
    assert rows(dataset, "SELECT src FROM edges") == [(1,), (2,)]
    paths = [source["path"] for source in dataset._snapshot.meta.sources]
    assert paths == [f"{folder}/day={day}/e.csv" for day in (1, 2)]


@pytest.mark.parametrize(
    ("is_refused", "code", "commits"),
    [
        (stat.S_ISDIR, errno.EINVAL, True),
        (stat.S_ISDIR, errno.ENOTSUP, True),
        (stat.S_ISDIR, errno.EIO, False),
        (stat.S_ISREG, errno.EINVAL, False),
    ],
)
def test_only_a_folders_fsync_may_be_unsupported(tmp_path, monkeypatch, is_refused, code, commits):
    def fsync(descriptor):
        if is_refused(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)
    if commits:
        assert convert(random_edges(5), tmp_path / "d").num_edges == 5
    else:
        with pytest.raises(ag.WriteError):
            convert(random_edges(5), tmp_path / "d")


def test_windows_is_told_to_use_wsl():
    code = "import sys; sys.platform = 'win32'; import arrowgraph.hooks"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "it needs WSL" in done.stderr.splitlines()[-1]
