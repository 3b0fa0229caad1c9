"""Signed S3 requests for objects' bytes.

boto3 spends several times the server's CPU on each request, which decides how fast many small files move.
So boto3 finds the credentials and the bucket's address, and the bytes travel through here.
"""

import functools
import hashlib
import hmac
import os
import time
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from botocore.credentials import Credentials, ReadOnlyCredentials

CONNECT_SECONDS = 10
READ_SECONDS = 60
EMPTY_SHA256 = hashlib.sha256().hexdigest()


class Wire:
    def __init__(self, bucket_url: str, region: str, credentials: Credentials | None, width: int) -> None:
        address = urlsplit(bucket_url)
        self.origin = f"{address.scheme}://{address.netloc}"
        self._host = address.netloc
        self._root = address.path.rstrip("/")
        self._region = region
        self._credentials = credentials
        proxy = None if proxy_bypass(address.netloc) else getproxies().get(address.scheme)
        self._pool = _manager(proxy, width).connection_from_url(self.origin)
        # A proxy of plain HTTP wants the whole URL; HTTPS is tunnelled.
        self._target = self.origin if proxy and address.scheme == "http" else ""

    def send(
        self,
        method: str,
        key: str,
        query: Mapping[str, str],
        headers: Mapping[str, str],
        body: bytes | Iterable[bytes] | None = None,
        sha256: str = EMPTY_SHA256,
    ) -> urllib3.BaseHTTPResponse:
        """The store checks the body against `sha256`, because the signature covers it."""
        path = f"{self._root}/{quote(key)}"
        arguments = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
        signed = {"host": self._host, "x-amz-content-sha256": sha256}
        if self._credentials:
            signed["x-amz-date"] = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            keys = self._credentials.get_frozen_credentials()
            signed = sign(method, path, arguments, signed, keys, self._region)
        return self._pool.urlopen(
            method,
            self._target + (f"{path}?{arguments}" if arguments else path),
            body=body,
            headers={**signed, **headers},
            retries=False,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
            decode_content=False,
        )


def sign(
    method: str, path: str, query: str, headers: Mapping[str, str], keys: ReadOnlyCredentials, region: str
) -> dict[str, str]:
    """Signature Version 4, for a path and query in canonical form and lower-case header names."""
    signed = {**headers, "x-amz-security-token": keys.token} if keys.token else dict(headers)
    names = sorted(signed)
    listed = ";".join(names)
    lines = [f"{name}:{signed[name]}" for name in names]
    request = "\n".join([method, path, query, *lines, "", listed, signed["x-amz-content-sha256"]])
    moment = signed["x-amz-date"]
    scope = f"{moment[:8]}/{region}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = hmac.new(_signing_key(keys.secret_key, scope), text.encode(), "sha256").hexdigest()
    signed["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys.access_key}/{scope}, SignedHeaders={listed}, Signature={signature}"
    )
    return signed


@functools.lru_cache(maxsize=4)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


def _manager(proxy: str | None, width: int) -> urllib3.PoolManager:
    timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=READ_SECONDS)
    authorities = os.environ.get("AWS_CA_BUNDLE") or None
    if not proxy:
        return urllib3.PoolManager(maxsize=width, timeout=timeout, ca_certs=authorities)
    address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=unquote(address.auth) if address.auth else None)
    return urllib3.ProxyManager(
        address.url, proxy_headers=login, maxsize=width, timeout=timeout, ca_certs=authorities
    )
