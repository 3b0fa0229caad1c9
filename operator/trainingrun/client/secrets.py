"""The values of the Secrets that a run's pods are given, so that they can be masked."""

import base64
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from trainingrun.api.base import Obj
from trainingrun.api.masking import MASK, MIN_SECRET_LENGTH, Masker, secret_uses
from trainingrun.client import installation
from trainingrun.client.cluster import Connection
from trainingrun.client.errors import Forbidden, NotFound
from trainingrun.client.pods.ranks import PodView
from trainingrun.client.runs import RunView
from trainingrun.errors import InvalidManifest


class RunSecrets(NamedTuple):
    masker: Masker
    # Secrets of its pods that are gone or that the user may not read. Their values cannot be masked.
    unknown: list[str]
    values: list[str]

    def mask(self, text: str) -> str:
        return self.masker(text.encode(errors="replace")).decode(errors="replace")

    def mask_parameter(self, text: str) -> str:
        """Status keeps only the beginning of a long one, on one line."""
        kept = text.removesuffix("...")
        for value in (" ".join(each.split()) for each in self.values) if kept != text else ():
            starts = range(len(kept) - MIN_SECRET_LENGTH + 1)
            if (at := next((at for at in starts if value.startswith(kept[at:])), None)) is not None:
                return self.mask(kept[:at]) + MASK.decode()
        return self.mask(text)

    def mask_within(self, value: Any) -> Any:
        """Before it is written as YAML, which folds and quotes."""
        if isinstance(value, dict):
            return {key: self.mask_within(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.mask_within, value))
        return self.mask(value) if isinstance(value, str) else value


def secrets_of(cluster: Connection, run: RunView, pods: list[PodView]) -> RunSecrets:
    uses = [use for pod in pods for use in secret_uses(pod.body["spec"])]
    # Once the pods are gone, only these name what they were given.
    settings = [run.spec, run.body.get("status", {}).get("current"), *_defaults(cluster)]
    named = {use.name for use in (*uses, *secret_uses(settings))} | set(_secret_names(settings))
    values, unknown = [], []
    for name in sorted(filter(None, named)):
        try:
            data = cluster.get(cluster.core("secrets", name)).get("data") or {}
        except (Forbidden, NotFound) as error:
            if any(use.name == name and not (use.optional and isinstance(error, NotFound)) for use in uses):
                unknown.append(name)
        else:
            values += [base64.b64decode(value).decode(errors="replace") for value in data.values()]
    # As they stand among a submitted function's arguments.
    escaped = [json.dumps(value)[1:-1].replace("$", r"\u0024") for value in values]
    quoted = [json.dumps(value, ensure_ascii=False)[1:-1] for value in values]
    return RunSecrets(Masker([*values, *escaped, *quoted]), unknown, values)


def _defaults(cluster: Connection) -> list[Obj]:
    try:
        return installation.default_layers(cluster, installation.find_operator(cluster))
    except InvalidManifest:  # with which no run starts
        return []


def _secret_names(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(name := value.get("secretName"), str) and "/" not in name:
            yield name
        value = [item for field, item in value.items() if field != "parameters"]
    for item in value if isinstance(value, list) else ():
        yield from _secret_names(item)
