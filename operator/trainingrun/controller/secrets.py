"""The two uses of Secrets: logging in to MLflow, and masking logs. Always by name, in the run's namespace."""

import base64
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from trainingrun.api.base import DNS_NAME, Obj
from trainingrun.controller.kube import PODS, SECRETS, ApiError, Kube

MASK = "***"
# Masking anything shorter would garble the log, and protect nothing.
MIN_SECRET_LENGTH = 4
_LOG_LINES = 300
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


def secret_names(value: Any) -> Iterator[tuple[str, bool]]:
    """Each Secret that a pod spec refers to, and whether it is optional."""
    if isinstance(value, list):
        for item in value:
            yield from secret_names(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in ("secretRef", "secretKeyRef", "secret") and isinstance(item, dict):
                yield item.get("secretName") or item.get("name", ""), bool(item.get("optional"))
            else:
                yield from secret_names(item)


def mask(text: str, values: list[str]) -> str:
    """Hide each value: whole, line by line, as the right side of a setting, and in its common encodings."""
    forms = set()
    for value in values:
        lines = [line.strip() for line in value.splitlines()]
        settings = [re.split(r"[=:]\s*", line, maxsplit=1)[-1].strip("\"', ") for line in lines]
        forms |= {value.strip(), *lines, *(settings if len(lines) > 1 else ()), quote(value.strip(), safe="")}
        forms |= {repr(value.strip())[1:-1]}
        if len(value) >= MIN_SECRET_LENGTH:
            forms.add(base64.b64encode(value.encode()).decode().rstrip("="))
    for form in sorted(forms, key=len, reverse=True):
        if len(form) >= MIN_SECRET_LENGTH:
            text = text.replace(form, MASK)
    return text


async def masked_log(kube: Kube, namespace: str, pod: str, uid: str, container: str) -> str:
    """Empty if the log cannot be had: a diagnosis does not wait for a dead node."""
    try:
        found: Obj | None = await kube.find(PODS.path(namespace, pod))
        if found is None or found["metadata"]["uid"] != uid:
            return ""
        text = await _tail(kube, f"{PODS.path(namespace, pod)}/log", container)
        values: list[str] = []
        for name, optional in set(secret_names(found["spec"])):
            if (data := await read_secret(kube, namespace, name)) is None and not optional:
                return _WITHHELD
            values += (data or {}).values()
    except ApiError:
        return ""
    return "\n".join(line[-2000:] for line in mask(text, values).splitlines())


async def _tail(kube: Kube, path: str, container: str) -> str:
    # limitBytes would cut off the end, which is the part that matters.
    query, tail, cut = {"container": container, "tailLines": str(_LOG_LINES)}, b"", False
    async with kube.open("GET", path, query, timeout=_LOG_TIMEOUT) as response:
        async for chunk in response.content.iter_chunked(_LOG_BYTES):
            cut = cut or len(tail) + len(chunk) > _LOG_BYTES
            tail = (tail + chunk)[-_LOG_BYTES:]
    # The cut may have gone through a secret, whose rest would no longer be recognised.
    return tail[8192 if cut else 0 :].decode(errors="replace")
