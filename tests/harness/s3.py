"""A SeaweedFS server of one's own, for what needs S3 and no cluster."""

import contextlib
import os
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from harness.waiting import eventually
from trainingrun.sandbox.ports import LOOPBACK, Port
from trainingrun.sandbox.tools import ensure_tools

BUCKET = "trainingrun"


@dataclass(frozen=True)
class S3:
    endpoint: str
    keys: dict[str, str]
    client: Any
    pid: int

    def put(self, key: str, content: bytes) -> str:
        self.client.put_object(Bucket=BUCKET, Key=key, Body=content)
        return f"s3://{BUCKET}/{key}"

    def get(self, key: str) -> bytes | None:
        try:
            return self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()
        except self.client.exceptions.NoSuchKey:
            return None

    def names(self, prefix: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return sorted(item["Key"].removeprefix(prefix) for page in pages for item in page.get("Contents", []))


@contextlib.contextmanager
def seaweedfs() -> Iterator[S3]:
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": Port() for part in parts for kind in ("", ".grpc")}
    keys = {"AWS_ACCESS_KEY_ID": secrets.token_hex(8), "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
    endpoint = f"http://{LOOPBACK}:{ports['s3.port']}"
    client = boto3.client(
        "s3",
        endpoint_url=endpoint,
        region_name="us-east-1",
        config=Config(retries={"total_max_attempts": 1}),
        **{name.lower(): value for name, value in keys.items()},
    )

    def takes_objects() -> bool:
        with contextlib.suppress(exceptions.BotoCoreError, exceptions.ClientError):
            client.create_bucket(Bucket=BUCKET)
        with contextlib.suppress(exceptions.BotoCoreError, exceptions.ClientError):
            return bool(client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready"))
        return False

    with tempfile.TemporaryDirectory(prefix="trun-s3-") as folder, Path(folder, "log").open("w") as log:
        flags = {
            **ports,
            **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), LOOPBACK),
            "dir": folder,
            "s3": "true",
            "s3.port.iceberg": 0,
            "s3.localSocket": f"{folder}/s3.sock",
            "filer.localSocket": f"{folder}/filer.sock",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 200,
            "volume.minFreeSpace": "100MiB",
        }
        command = [ensure_tools() / "weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
        server = subprocess.Popen(command, env=os.environ | keys, cwd=folder, stdout=log, stderr=log)
        try:
            eventually(takes_objects, "SeaweedFS to start")
            yield S3(endpoint, keys, client, server.pid)
        finally:
            server.kill()
            server.wait()
            for port in ports.values():
                port.release()
