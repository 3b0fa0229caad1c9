"""The termination message, from which the operator learns how a transfer ended."""

import errno
import json
import logging
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

from trainingrun.storage.errors import TransferError
from trainingrun.storage.files import UNREADABLE_FIX, folders_of

log = logging.getLogger(__name__)
# The kubelet keeps 4 KiB for a container, and 12 KiB shared equally among all of a pod's containers.
MAX_BYTES = 3500
_POD_BYTES = 12 * 1024
# Room for containers that Kubeflow or a webhook adds.
_INJECTED = 3
_NO_ROOM = "Its parameters.json is too large for a pod with this many containers."


class Report:
    def __init__(self, path: Path, containers: int) -> None:
        self._path = path
        self._room = min(MAX_BYTES, _POD_BYTES // (containers + _INJECTED))

    def failure(self, message: str) -> None:
        while len(text := _dump({"ok": False, "message": message})) > self._room:
            message = message[: len(message) * 9 // 10]
        self._path.write_bytes(text)

    def success(
        self,
        restored: str | None,
        remark: str | None,
        code_warning: str | None,
        commits: Mapping[str, str],
        stored: str | None = None,
    ) -> None:
        """`stored` is when the checkpoint was. The commits that do not fit are left out, from the last one back."""
        told = {
            "restored": restored and restored[: self._room // 16],
            "stored": stored and int(datetime.fromisoformat(stored).timestamp()),
            "message": remark and remark[: self._room // 2],
            "codeWarning": code_warning and code_warning[: self._room // 4],
        }
        for count in range(len(commits), -1, -1):
            fitting = {**told, "commits": dict(list(commits.items())[:count])}
            text = _dump({"ok": True} | {key: value for key, value in fitting.items() if value})
            if len(text) <= self._room:
                break
        self._path.write_bytes(text)

    def delivery(
        self, files: Sequence[str], whole: bool, warning: str | None, handed_on: Mapping[str, object]
    ) -> None:
        known = {*files, *(folder for name in files for folder in folders_of(name))}
        paths: list[str] = []
        message = {"ok": True, "files": len(files), "paths": paths, "complete": False}
        if warning:
            message["message"] = warning[: self._room // 8]
        fits = len(_dump(message | dict(handed_on))) <= self._room
        message |= handed_on if fits else {"parametersError": _NO_ROOM}
        room = self._room - len(_dump(message))
        for path in sorted(known, key=lambda path: (path.count("/"), path)):
            room -= len(_dump(path)) + 1
            if room < 0:
                break
            paths.append(path)
        self._path.write_bytes(_dump({**message, "complete": whole and len(paths) == len(known)}))


def explain(error: Exception) -> str:
    if isinstance(error, TransferError):
        return str(error)
    if isinstance(error, PermissionError):
        return f"The agent may not read or write {error.filename}. {UNREADABLE_FIX}"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            "The node's disk is full. Request `ephemeral-storage`, or read large inputs with `mode: Stream`."
        )
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}."
    log.error("Unexpected failure", exc_info=error)
    return (
        f"The agent failed unexpectedly ({type(error).__name__}). Its log has the details; please report it."
    )


def _dump(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
