"""A run's storage, as this machine reaches it."""

import base64
import os
import re

from trainingrun.api.addresses import claim_of, cloud_of, mounted_claims, scheme_of
from trainingrun.api.base import Obj
from trainingrun.api.defaults import apply_defaults
from trainingrun.api.errors import InvalidSpec, parse
from trainingrun.api.merge import tidy
from trainingrun.api.spec import Spec
from trainingrun.client import installation
from trainingrun.client.cluster import Connection, runs_path
from trainingrun.storage.backends import open_store
from trainingrun.storage.errors import RetryPolicy, TransferError
from trainingrun.storage.store import ENDPOINT_NAMES, KEY_NAMES, Access, ObjectStore

_PATIENCE_SECONDS = 10
_RUN_IN_ADDRESS = re.compile(r"/([a-z0-9][-a-z0-9.]*)/\d+-[0-9a-f]{8}(?:/|$)")
_POD_FIELDS = ("serviceAccountName", "imagePullSecrets", "placement", "podMetadata", "podTemplate", "agent")


def needs_cluster(uri: str) -> bool:
    """Whether this address is on a claim that is not mounted here."""
    return claim_of(uri) not in (None, *mounted_claims(os.environ))


def open_run_store(cluster: Connection, spec: Obj, uri: str, writable: bool = False) -> ObjectStore:
    """The store that holds `uri`, with the settings of the run that has this `spec`. Raises TransferError."""
    operator = installation.find_operator(cluster)
    layers = installation.default_layers(cluster, operator)
    if not needs_cluster(uri):
        storage = apply_defaults(tidy(spec), layers).get("storage", {})
        return open_store(uri, access_for(cluster, storage, uri), RetryPolicy(_PATIENCE_SECONDS))
    from trainingrun.client.storage.claim_store import open_claim

    claim = str(claim_of(uri))
    settings = apply_defaults(tidy(spec if writable else _writer(cluster, uri) or spec), layers)
    if other := settings.get("clusterName"):
        raise TransferError(
            f"The claim {claim} is on cluster {other}. Run this there, with --context and -n, or use a bucket."
        )
    try:
        pod = parse(
            Spec, {"image": "none"} | {name: settings[name] for name in _POD_FIELDS if name in settings}
        )
    except InvalidSpec as invalid:
        raise TransferError(f"No pod can be made to open the claim {claim}: {invalid}.") from None
    return open_claim(cluster, operator, pod, claim, writable)


def access_for(cluster: Connection, storage: Obj, uri: str) -> Access:
    """The keys are the run's if the user may read them, and else the user's own.

    The user's variables win over the run's endpoint, which may mean nothing on this machine.
    """
    scheme = scheme_of(uri)
    if scheme != cloud_of(storage.get("uri")):
        storage = {}
    name = storage.get("secretName")
    secret = installation.readable(cluster, cluster.core("secrets", name)) if name else None
    data = (secret or {}).get("data", {})
    keys = {
        key: base64.b64decode(data[key]).decode(errors="replace").strip()
        for key in (*KEY_NAMES.get(scheme, ()), *ENDPOINT_NAMES.get(scheme, ()))
        if key in data
    }
    return Access(
        (None if cluster.isolated else own_endpoint(uri)) or storage.get("endpoint"),
        storage.get("region"),
        keys,
        f"Secret {name}" if keys else "the environment",
        storage.get("addressingStyle", "Auto"),
    )


def own_endpoint(uri: str) -> str | None:
    return next(filter(None, map(os.environ.get, ENDPOINT_NAMES.get(scheme_of(uri), ()))), None)


def _writer(cluster: Connection, uri: str) -> Obj | None:
    """The spec of the run that an address belongs to, whose user can read what is there."""
    match = _RUN_IN_ADDRESS.search(uri)
    run = installation.readable(cluster, runs_path(cluster.namespace, match[1])) if match else None
    return run["spec"] if run else None
