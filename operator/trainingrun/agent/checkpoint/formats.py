"""What a file's first and last bytes say: whether it was cut short, and which framework wrote it."""

import json
import re
import struct
import zipfile
from pathlib import Path
from typing import NamedTuple

HF_STATE = "trainer_state.json"
DCP_METADATA = ".metadata"

_HEAD_BYTES = 4096
_MAX_READ_BYTES = 64 << 20


class Findings(NamedTuple):
    # None where the format cannot tell.
    whole: bool | None = None
    lightning: bool = False
    shards: tuple[str, ...] = ()
    zipped: bool = False


def inspect(path: Path, size: int) -> Findings:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if head.startswith(b"PK\x03\x04"):
            # A zip's directory comes last. PyTorch also writes it after an exception, so it proves nothing.
            sound = zipfile.is_zipfile(file)
            return Findings(None if sound else False, b"pytorch-lightning_version" in head, zipped=True)
        if path.suffix == ".safetensors" and head[8:9] == b"{":
            (length,) = struct.unpack_from("<Q", head)
            file.seek(8)
            ends = re.findall(rb'"data_offsets": ?\[\d+, ?(\d+)\]', file.read(min(length, _MAX_READ_BYTES)))
            return Findings(size >= 8 + length + max(map(int, ends), default=0))
        if path.name == DCP_METADATA:
            # A pickle, which is searched and never loaded.
            found = re.findall(rb"__\d+_\d+\.distcp", head + file.read(_MAX_READ_BYTES))
            return Findings(shards=tuple(sorted({name.decode() for name in found})))
        if path.suffix == ".json" and size <= _MAX_READ_BYTES // 4:
            try:
                return Findings(isinstance(json.loads(head + file.read()), dict | list) or None)
            except (ValueError, RecursionError):
                return Findings(False if path.name == HF_STATE else None)
    return Findings()
