"""Gives a run a folder of code, and keeps a later submit from dropping it by mistake."""

from functools import partial
from pathlib import Path

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.defaults import apply_defaults
from trainingrun.api.merge import tidy
from trainingrun.client.cluster import Connection, runs_path, schedules_path
from trainingrun.client.code import step_code
from trainingrun.client.errors import storage_failed
from trainingrun.errors import InvalidManifest
from trainingrun.expand.code_files import is_uploaded
from trainingrun.manifest import lint, load
from trainingrun.storage.errors import TransferError


def destination(body: Obj, layers: list[Obj]) -> Obj:
    """The run's `storage`, with the defaults applied."""
    storage: Obj = apply_defaults(tidy(lint.run_spec(body)), layers).get("storage", {})
    if "uri" not in storage:
        raise InvalidManifest(
            "--code needs somewhere to upload to. Set spec.storage.uri, or put it in the namespace's defaults"
        )
    return storage


def attach(cluster: Connection, body: Obj, storage: Obj, folder: Path) -> tuple[str, list[str]]:
    """Uploads the folder and sets spec.code.uri. Returns that address, and the fields of `code` it replaced."""
    from trainingrun.client.code.code_archive import upload_folder
    from trainingrun.client.storage.stores import open_run_store
    from trainingrun.storage.store import split_uri

    try:
        store = open_run_store(cluster, lint.run_spec(body), storage["uri"], writable=True)
        upload = partial(upload_folder, folder, store, split_uri(storage["uri"])[1], is_manifest)
        uri = upload(_code_in_use(cluster, body))
        step_code.attach(lint.run_spec(body), lambda narrow: upload(None, narrow))
    except TransferError as error:
        raise storage_failed("--code", storage["uri"], error) from error
    spec = lint.run_spec(body)
    code = spec.get("code") or {}
    replaced = [key for key in code if key != "requirements"]
    spec["code"] = {key: value for key, value in code.items() if key not in replaced} | {"uri": uri}
    return uri, replaced


def upload_alone(cluster: Connection, spec: Obj, storage: Obj, folder: Path) -> str:
    """Uploads the folder and returns its address, whatever code a run of that name has now."""
    settings = {name: value for name, value in spec.items() if name not in ("steps", "code")}
    return attach(cluster, {"kind": names.KIND, "metadata": {}, "spec": settings}, storage, folder)[0]


def _code_in_use(cluster: Connection, body: Obj) -> str | None:
    name = body["metadata"].get("name")
    path_of = schedules_path if lint.is_schedule(body) else runs_path
    live = cluster.find(path_of(cluster.namespace, name)) if name else None
    return (lint.run_spec(live).get("code") or {}).get("uri") if live else None


def refuse_to_drop(cluster: Connection, body: Obj) -> None:
    """A manifest that names code of its own replaces the upload knowingly."""
    if tidy(lint.run_spec(body)).get("code", {}).keys() - {"requirements"} or not (
        uri := _code_in_use(cluster, body)
    ):
        return
    if is_uploaded(uri):
        # The address alone would not keep the steps' own archives.
        picks = any(step.get("codeFiles") for step in lint.run_spec(body).get("steps") or [])
        keep = "" if picks else f", or set spec.code.uri to {uri} to keep that upload"
        raise InvalidManifest(
            f"{body['metadata']['name']} got its code from --code, and this would train it afresh without any. "
            f"Add --code DIR again{keep}. If the image has the code now, add --no-code"
        )


def is_manifest(content: bytes) -> bool:
    if names.GROUP.encode() not in content:
        return False
    try:
        return any(
            each.body.get("kind") in (names.KIND, names.SCHEDULE_KIND)
            for each in load.parse(content, "--code", strict=False)
        )
    except InvalidManifest:
        return False
