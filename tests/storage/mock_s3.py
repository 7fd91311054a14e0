"""An S3 in memory, below the real s3fs, whose requests a test can spoil. It opens no socket."""

import asyncio
import hashlib
import os
from contextlib import contextmanager

import pytest

from tests.support import peer

ENVIRONMENT = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
CHANGES = ("PutObject", "CopyObject", "DeleteObject")
_PAGE = 1000
_CODES = {
    400: "ExpiredToken",
    404: "NoSuchKey",
    409: "ConditionalRequestConflict",
    412: "PreconditionFailed",
    500: "InternalError",
    501: "NotImplemented",
}


def error(status):
    response = {"Error": {"Code": _CODES[status], "Message": _CODES[status]}}
    return peer("botocore.exceptions").ClientError(response, "request")


class Request:
    def __init__(self, objects, operation, arguments):
        self._objects, self.operation, self._arguments = objects, operation, arguments
        self.key = arguments.get("Key", "")
        self.is_conditional = operation == "PutObject" and any(n[:2] == "If" for n in arguments)
        self.is_commit = self.is_conditional and "/_versions/" in self.key
        if "Body" in arguments and not isinstance(arguments["Body"], bytes):
            arguments["Body"] = arguments["Body"].read()
        self.body = arguments.get("Body")
        if operation == "CopyObject":  # a copy that has begun no longer needs its source
            source = arguments["CopySource"]
            key = source.partition("/")[2] if isinstance(source, str) else source["Key"]
            self._copied = objects.get(key)

    def land(self):
        """Carry it out, and give the reply."""
        objects, key, arguments = self._objects, self.key, self._arguments
        if self.operation == "ListObjectsV2":
            names = sorted(name for name in objects if name.startswith(arguments.get("Prefix", "")))
            start = int(arguments.get("ContinuationToken", 0))
            listed = [{"Key": n, "Size": len(objects[n])} for n in names[start : start + _PAGE]]
            page = {"Contents": listed, "KeyCount": len(listed)}
            if names[start + _PAGE :]:
                page |= {"IsTruncated": True, "NextContinuationToken": str(start + _PAGE)}
            return page
        if self.operation == "PutObject":
            if "IfNoneMatch" in arguments and key in objects:
                raise error(412)
            if "IfMatch" in arguments and arguments["IfMatch"] != _tag(self._stored()):
                raise error(412)
            objects[key] = arguments.get("Body", b"")
        elif self.operation == "CopyObject":
            if self._copied is None:
                raise error(404)
            objects[key] = self._copied
        elif self.operation == "DeleteObject":
            objects.pop(key, None)
        else:
            assert self.operation in ("GetObject", "HeadObject"), self.operation
            data = self._stored()
            first, _, last = (
                arguments.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
            )
            body = _Body(data[int(first) : int(last) + 1 if last else None])
            return {"ContentLength": len(data), "ETag": _tag(data), "Body": body}
        return {}

    def _stored(self):
        if self.key not in self._objects:
            raise error(404)
        return self._objects[self.key]


class MockS3:
    def __init__(self):
        self.objects, self._answer = {}, None

    @contextmanager
    def answering(self, answer):
        """In the block, `answer(request)` replies. For a change, it may use the store itself."""
        self._answer = answer
        try:
            yield
        finally:
            self._answer = None

    async def call(self, operation, arguments):
        request = Request(self.objects, operation, arguments)
        if self._answer and operation in CHANGES:
            return await asyncio.to_thread(self._answer, request)
        return (self._answer or Request.land)(request)


@contextmanager
def mock_s3(cache):
    s3fs, store = peer("s3fs"), MockS3()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in (ENVIRONMENT | {"XDG_CACHE_HOME": str(cache)}).items():
            patch.setenv(name, value)
        client = peer("aiobotocore.client").AioBaseClient
        patch.setattr(client, "_make_api_call", lambda _, *request: store.call(*request))
        patch.setattr("arrowgraph.storage.publication.RETRY_PAUSES", (0, 0, 0, 0))
        patch.setattr("arrowgraph.storage.stores.TRANSFERS", 1)  # so that steps have an order
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            yield store
        finally:
            s3fs.S3FileSystem.clear_instance_cache()


class _Body:
    def __init__(self, data):
        self._data = data

    async def read(self, size=None):
        data, self._data = self._data, b""
        return data

    def close(self):
        pass


def _tag(data):
    return f'"{hashlib.sha256(data).hexdigest()[:32]}"'
