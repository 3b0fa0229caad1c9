"""The values of the Secrets that a run's pods are given, so that they can be masked."""

import base64
from collections.abc import Iterator
from typing import Any, NamedTuple

from trainingrun.api.masking import Masker, secret_uses
from trainingrun.client.cluster import Connection
from trainingrun.client.errors import Forbidden, NotFound
from trainingrun.client.pods.ranks import PodView
from trainingrun.client.runs import RunView


class RunSecrets(NamedTuple):
    masker: Masker
    # Secrets of its pods that are gone or that the user may not read. Their values cannot be masked.
    unknown: list[str]

    def mask(self, text: str) -> str:
        return self.masker(text.encode(errors="replace")).decode(errors="replace")


def secrets_of(cluster: Connection, run: RunView, pods: list[PodView]) -> RunSecrets:
    uses = [use for pod in pods for use in secret_uses(pod.body["spec"])]
    named = {use.name for use in (*uses, *secret_uses(run.spec))} | set(_secret_names(run.spec))
    values, unknown = [], []
    for name in sorted(filter(None, named)):
        try:
            data = cluster.get(cluster.core("secrets", name)).get("data") or {}
        except (Forbidden, NotFound) as error:
            if any(use.name == name and not (use.optional and isinstance(error, NotFound)) for use in uses):
                unknown.append(name)
        else:
            values += [base64.b64decode(value).decode(errors="replace") for value in data.values()]
    return RunSecrets(Masker(values), unknown)


def _secret_names(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(name := value.get("secretName"), str) and "/" not in name:
            yield name
        value = [item for field, item in value.items() if field != "parameters"]
    for item in value if isinstance(value, list) else ():
        yield from _secret_names(item)
