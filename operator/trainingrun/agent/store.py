"""One S3 bucket: every request is retried while the store is away, and every refusal is put in words."""

import contextlib
import hashlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import boto3
import botocore
import urllib3
from botocore import exceptions
from botocore.config import Config

from trainingrun.agent.errors import AgentError, Conflict, NotFound, Patience, Unavailable
from trainingrun.agent.wire import CONNECT_SECONDS, READ_SECONDS, Wire

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

T = TypeVar("T")
WIDTH = 16
MAX_DOCUMENT_BYTES = 64 << 20
LARGEST_COPY = 5 << 30

_WRONG_KEYS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken"}
_PASSING = {
    "RequestTimeout",
    "SlowDown",
    "InternalError",
    "IncompleteBody",
    "OperationAborted",
    "ConditionalRequestConflict",
}


@dataclass(frozen=True)
class Access:
    """How to reach a store. What is left out comes from AWS's own variables, files and roles."""

    endpoint: str | None = None
    region: str | None = None
    keys: Mapping[str, str] = field(default_factory=dict, repr=False)
    whose: str = "the environment"


class Stored(NamedTuple):
    key: str
    size: int
    etag: str | None = None


class _Refused(Exception):
    def __init__(self, status: int, code: str, text: str, region: str | None) -> None:
        self.status, self.code, self.text, self.region = status, code, text, region


def split_uri(uri: str) -> tuple[str, str]:
    """Bucket and key. `?`, `#` and `%` are ordinary letters of a key."""
    if not (match := re.fullmatch(r"s3://([^/\s]+)(?:/(.*))?", uri)):
        raise AgentError(f"{uri!r} is not an S3 address. Write it as s3://bucket/prefix.")
    return match[1], match[2] or ""


def as_folder(key: str) -> str:
    return key.rstrip("/") + "/" if key.strip("/") else ""


class Store:
    def __init__(self, bucket: str, access: Access, patience: Patience) -> None:
        self.bucket = bucket
        self.patience = patience
        self._access = access
        self._moving = threading.Lock()
        try:
            self._connect(access.region)
        except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
            raise AgentError(f"The S3 settings of {access.whose} are not usable: {error}") from error

    def uri(self, key: str) -> str:
        return f"s3://{self.bucket}/{key}"

    def check_bucket(self) -> None:
        """Some stores list a missing bucket as an empty one, and create it on the first write."""

        def request() -> None:
            with _answer(self._wire.send("HEAD", "", {}, {}), unless=(403, 404)) as response:
                if response.status == 404:
                    raise _Refused(404, "NoSuchBucket", "", None)

        self._call("find", "", request)

    def read(self, key: str) -> bytes:
        """A small document, such as a record or an index."""
        content = self.get(key, {}, lambda response: response.read(MAX_DOCUMENT_BYTES + 1))
        if len(content) > MAX_DOCUMENT_BYTES:
            raise AgentError(f"{self.uri(key)} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB.")
        return content

    def write(self, key: str, content: bytes, *, only_if_absent: bool = False) -> None:
        headers = {"if-none-match": "*"} if only_if_absent else {}
        self.put(key, {}, lambda: content, len(content), hashlib.sha256(content).hexdigest(), headers)

    def get(self, key: str, headers: Mapping[str, str], take: Callable[[urllib3.BaseHTTPResponse], T]) -> T:
        """`take` is called afresh if the connection breaks."""

        def request() -> T:
            with _answer(self._wire.send("GET", key, {}, headers)) as response:
                return take(response)

        return self._call("read", key, request)

    def put(
        self,
        key: str,
        query: Mapping[str, str],
        body: Callable[[], bytes | Iterable[bytes]],
        size: int,
        sha256: str,
        headers: Mapping[str, str] | None = None,
    ) -> str:
        """Returns the ETag."""
        sent = {"content-length": str(size), **(headers or {})}

        def request() -> str:
            with _answer(self._wire.send("PUT", key, query, sent, body(), sha256)) as response:
                response.read()
                return response.headers.get("etag", "")

        return self._call("write", key, request)

    def list(self, prefix: str, limit: int, *, shallow: bool = False) -> Sequence[Stored]:
        """The first `limit` objects whose keys start with `prefix`, in the order of their keys."""

        def request() -> Sequence[Stored]:
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket,
                Prefix=prefix,
                **({"Delimiter": "/"} if shallow else {}),  # type: ignore[arg-type]
                PaginationConfig={"MaxItems": limit, "PageSize": min(limit, 1000)},
            )
            found = (entry for page in pages for entry in page.get("Contents", []))
            return [Stored(entry["Key"], entry["Size"], entry.get("ETag")) for entry in found]

        return self._call("list", prefix, request)

    def find(self, key: str) -> Stored | None:
        """Asks for one byte, because the answer to HEAD has no body to say why it was refused."""

        def describe(response: urllib3.BaseHTTPResponse) -> Stored:
            size = response.headers.get("content-range", "").rpartition("/")[2]
            return Stored(key, int(size or response.headers["content-length"]), response.headers.get("etag"))

        try:
            return self.get(key, {"range": "bytes=0-0"}, describe)
        except NotFound:
            return None
        except _Empty:
            return Stored(key, 0)

    def delete(self, key: str) -> None:
        def request() -> None:
            with _answer(self._wire.send("DELETE", key, {}, {})) as response:
                response.read()

        with contextlib.suppress(NotFound):
            self._call("delete", key, request)

    def copy(self, source: Stored, key: str) -> None:
        def request() -> None:
            if source.size <= LARGEST_COPY:
                origin = f"{self.bucket}/{source.key}"
                self._client.copy_object(Bucket=self.bucket, Key=key, CopySource=origin)
            else:
                self._client.copy({"Bucket": self.bucket, "Key": source.key}, self.bucket, key)

        self._call("copy", source.key, request)

    def begin_parts(self, key: str) -> str:
        return self._call(
            "write", key, lambda: self._client.create_multipart_upload(Bucket=self.bucket, Key=key)
        )["UploadId"]

    def join_parts(self, key: str, upload: str, etags: Sequence[str]) -> None:
        def request() -> None:
            self._client.complete_multipart_upload(
                Bucket=self.bucket,
                Key=key,
                UploadId=upload,
                MultipartUpload={"Parts": [{"PartNumber": n, "ETag": tag} for n, tag in enumerate(etags, 1)]},
            )

        self._call("write", key, request)

    def abandon_parts(self, key: str, upload: str) -> None:
        """Tried once: the failure that led here is the one to report."""
        with contextlib.suppress(exceptions.BotoCoreError, exceptions.ClientError):
            self._client.abort_multipart_upload(Bucket=self.bucket, Key=key, UploadId=upload)

    def _connect(self, region: str | None) -> None:
        # A Secret made from a file usually ends in a newline.
        keys = {name: value.strip() for name, value in self._access.keys.items()}
        session = boto3.Session(
            aws_access_key_id=keys.get("AWS_ACCESS_KEY_ID"),
            aws_secret_access_key=keys.get("AWS_SECRET_ACCESS_KEY"),
            aws_session_token=keys.get("AWS_SESSION_TOKEN"),
            region_name=region,
        )
        credentials = session.get_credentials()
        config = Config(
            signature_version="s3v4" if credentials else botocore.UNSIGNED,
            connect_timeout=CONNECT_SECONDS,
            read_timeout=READ_SECONDS,
            retries={"total_max_attempts": 1},
            max_pool_connections=WIDTH,
            # Many S3-compatible stores refuse the checksum headers that boto3 adds by default.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        self._region = session.region_name or "us-east-1"
        self._anonymous = credentials is None
        self._client: S3Client = session.client(
            "s3", endpoint_url=self._access.endpoint, region_name=self._region, config=config
        )
        # Presigning is offline, and yields the bucket's address in whichever style boto3 picks for it.
        sample = self._client.generate_presigned_url("get_object", {"Bucket": self.bucket, "Key": "k"})
        self._wire = Wire(sample.partition("?")[0].removesuffix("k"), self._region, credentials, WIDTH)

    def _call(self, verb: str, key: str, request: Callable[[], T]) -> T:
        def once() -> T:
            region = self._region
            try:
                return self._send(request)
            except _Refused as refusal:
                if refusal.status not in (301, 307, 400) or refusal.region in (None, region):
                    raise self._explain(refusal, verb, key) from None
                with self._moving:
                    if self._region != refusal.region:
                        self._connect(refusal.region)
            try:
                return self._send(request)
            except _Refused as refusal:
                raise self._explain(refusal, verb, key) from None

        return self.patience.call(once)

    def _send(self, request: Callable[[], T]) -> T:
        try:
            return request()
        except exceptions.ClientError as error:
            detail, answer = error.response.get("Error", {}), error.response.get("ResponseMetadata", {})
            region = answer.get("HTTPHeaders", {}).get("x-amz-bucket-region")
            status = answer.get("HTTPStatusCode", 500)
            raise _Refused(status, detail.get("Code", ""), detail.get("Message", ""), region) from error
        except (
            urllib3.exceptions.HTTPError,
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
        ) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise AgentError(
                    f"The certificate of S3 at {self._wire.origin} is not trusted. "
                    "Name its authority's file in AWS_CA_BUNDLE."
                ) from error
            raise Unavailable(
                f"S3 at {self._wire.origin} cannot be reached ({_root_cause(error)}). "
                "Check the endpoint, and that the store is up."
            ) from error
        except exceptions.BotoCoreError as error:
            raise AgentError(f"The request to S3 at {self._wire.origin} failed: {error}") from error

    def _explain(self, refusal: _Refused, verb: str, key: str) -> AgentError:
        code, where, whose = refusal.code or f"HTTP {refusal.status}", self._wire.origin, self._access.whose
        if code == "NoSuchBucket":
            return AgentError(
                f"The bucket {self.bucket!r} does not exist at {where} ({code}). Create it, or correct the address."
            )
        if code in _WRONG_KEYS:
            return AgentError(
                f"S3 at {where} rejected the keys from {whose} ({code}). "
                "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY there."
            )
        if refusal.status in (401, 403) and code != "RequestTimeTooSkewed":
            fix = (
                f"No keys were found in {whose}: supply AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
                if self._anonymous
                else f"Check that the bucket exists, and that the keys from {whose} may {verb} it."
            )
            return AgentError(f"S3 at {where} denied the right to {verb} {self.uri(key)} ({code}). {fix}")
        if refusal.status == 404:
            return NotFound(f"{self.uri(key)} does not exist at {where} (404). Check the address.")
        if refusal.status == 412:
            return Conflict(f"{self.uri(key)} was replaced during the transfer. Try again.")
        if refusal.status == 416:
            return _Empty(f"{self.uri(key)} is shorter than expected: it was replaced or damaged.")
        passing = code in _PASSING or refusal.status in (408, 429, 500, 502, 503, 504)
        kind = Unavailable if passing else AgentError
        return kind(f"S3 at {where} could not {verb} {self.uri(key)} ({code}). {refusal.text[:300]}".strip())


class _Empty(AgentError):
    """The range asked for lies past the object's end."""


@contextlib.contextmanager
def _answer(
    response: urllib3.BaseHTTPResponse, unless: Sequence[int] = ()
) -> Iterator[urllib3.BaseHTTPResponse]:
    try:
        if response.status >= 300 and response.status not in unless:
            body = response.read(8192).decode(errors="replace")
            said = dict(re.findall(r"<(Code|Message|Region)>([^<]*)</", body))
            region = response.headers.get("x-amz-bucket-region") or said.get("Region")
            raise _Refused(response.status, said.get("Code", ""), said.get("Message", ""), region)
        yield response
    finally:
        # A body read to its end has returned its connection already; any other connection is unusable.
        response.close()
        response.release_conn()


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
