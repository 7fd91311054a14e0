"""A real S3 server on loopback: SeaweedFS, from $WEED or the PATH."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from unittest.mock import patch

import pytest

from tests.support import missing, peer

KEY, SECRET = "dummy-key-id", "dummy-secret-value"
SERVICES = ("master", "volume", "filer", "s3")


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


class S3Server:
    def __init__(self, folder):
        self.program = os.environ.get("WEED") or shutil.which("weed")
        if self.program is None:
            missing("SeaweedFS is not installed (conda-forge has it; set WEED to its weed)")
        peer("s3fs")
        self.folder, self.process = folder, None
        names = [f"{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        identity = {
            "name": "tests",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    @property
    def environment(self):
        """All is spelled out, so that no client looks for a profile or a metadata service."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def files(self):
        return peer("s3fs").S3FileSystem(use_listings_cache=False)

    def start(self):
        """Call this with `environment` set."""
        command = [
            *(self.program, "server", "-s3", f"-dir={self.folder}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *(f"-{name}={port}" for name, port in self.ports.items()),
            *(f"-s3.config={self.folder / 's3.json'}", "-s3.port.iceberg=0"),
            *("-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=0"),
        ]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        for _ in range(1200):
            assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
            with suppress(Exception):
                socket.create_connection(("127.0.0.1", self.ports["s3.port"]), 1).close()
                if not self.files().exists("bucket"):
                    self.files().mkdir("bucket")
                # A new server stalls its second write for so long that a test's client would send
                # it again, and the first try would land after the file's removal.
                for number in range(3):
                    self.files().pipe_file(f"bucket/ready-{number}", bytes(2000))
                return
            time.sleep(0.1)
        raise TimeoutError((self.folder / "log").read_text()[-2000:])

    @contextmanager
    def relayed(self):
        """In the block, clients reach the server through a relay. Gives what cuts that off.

        To them it is a server that dies, but starting one again takes many seconds.
        """
        loop, writers = asyncio.new_event_loop(), []

        async def pump(reader, writer):
            with suppress(OSError), closing(writer):
                while data := await reader.read(1 << 16):
                    writer.write(data)

        async def relay(reader, writer):
            answers, requests = await asyncio.open_connection("127.0.0.1", self.ports["s3.port"])
            writers.extend([writer, requests])
            await asyncio.gather(pump(reader, requests), pump(answers, writer))

        async def cut_off():
            listener.close()
            for writer in writers:
                writer.transport.abort()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

        listener = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0))
        threading.Thread(target=loop.run_forever, daemon=True).start()
        address = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        forget_clients = peer("s3fs").S3FileSystem.clear_instance_cache
        try:
            with patch.dict(os.environ, AWS_ENDPOINT_URL=address):
                forget_clients()
                yield lambda: asyncio.run_coroutine_threadsafe(cut_off(), loop).result()
        finally:
            forget_clients()
            loop.call_soon_threadsafe(loop.stop)

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()


@contextmanager
def running_s3(folder):
    """A server with the bucket "bucket". In the block, every client goes to it and nowhere else."""
    (folder / "server").mkdir()
    server = S3Server(folder / "server")
    with pytest.MonkeyPatch.context() as patched:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patched.delenv(name)
        for name, value in (server.environment | {"XDG_CACHE_HOME": str(folder / "cache")}).items():
            patched.setenv(name, value)
        try:
            server.start()
            yield server
        finally:
            server.stop()
            peer("s3fs").S3FileSystem.clear_instance_cache()
