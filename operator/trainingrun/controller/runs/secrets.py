"""The two uses of Secrets: logging in to MLflow, and masking logs. Always by name, in the run's namespace."""

import base64
import re

from trainingrun.api.base import DNS_NAME, Obj
from trainingrun.api.masking import mask, secret_uses
from trainingrun.controller.kube import PODS, SECRETS, ApiError, Kube

# A launcher's summary takes seven lines for each rank, and comes after the cause.
_LOG_LINES = 1000
_LOG_BYTES = 256 * 1024
_LOG_TIMEOUT = 10.0
_WITHHELD = "(The log is withheld: a Secret of the pod is gone, so its values cannot be masked.)"


async def read_secret(kube: Kube, namespace: str, name: str) -> dict[str, str] | None:
    found = await kube.find(SECRETS.path(namespace, name)) if re.fullmatch(DNS_NAME, name) else None
    if found is None:
        return None
    return {
        key: base64.b64decode(value).decode(errors="replace")
        for key, value in (found.get("data") or {}).items()
    }


async def masked_log(
    kube: Kube, namespace: str, pod: str, uid: str, container: str, lines: int = _LOG_LINES
) -> str:
    """Empty if the log cannot be had: a diagnosis does not wait for a dead node."""
    try:
        found: Obj | None = await kube.find(PODS.path(namespace, pod))
        if found is None or found["metadata"]["uid"] != uid:
            return ""
        text = await log_tail(kube, PODS.path(namespace, pod), container, lines)
        values: list[str] = []
        for name, optional in {use[:2] for use in secret_uses(found["spec"])}:
            if (data := await read_secret(kube, namespace, name)) is None and not optional:
                return _WITHHELD
            values += (data or {}).values()
    except ApiError:
        return ""
    return "\n".join(line[-2000:] for line in mask(text, values).splitlines())


async def log_tail(
    kube: Kube, pod_path: str, container: str, lines: int, more: dict[str, str] | None = None
) -> str:
    """Not masked."""
    # limitBytes would cut off the end, which is the part that matters.
    query, tail, cut = {"container": container, "tailLines": str(lines)} | (more or {}), b"", False
    async with kube.open("GET", f"{pod_path}/log", query, timeout=_LOG_TIMEOUT) as response:
        async for chunk in response.content.iter_chunked(_LOG_BYTES):
            cut = cut or len(tail) + len(chunk) > _LOG_BYTES
            tail = (tail + chunk)[-_LOG_BYTES:]
    # The cut may have gone through a secret, whose rest would no longer be recognised.
    return tail[8192 if cut else 0 :].decode(errors="replace")
