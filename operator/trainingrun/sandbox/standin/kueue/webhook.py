"""Kueue's webhook: a new job is suspended if it names a queue, or if its namespace has one named `default`."""

import asyncio
import base64
import json

from aiohttp import web

from trainingrun.api.names import LABEL_QUEUE
from trainingrun.sandbox.credentials import loopback_server_tls
from trainingrun.sandbox.kube import Object, SandboxKube
from trainingrun.sandbox.ports import LOOPBACK, Port
from trainingrun.sandbox.standin.kueue.jobs import JOB_TYPES, is_part_of_a_job_set
from trainingrun.sandbox.standin.kueue.kinds import GROUP, LOCAL_QUEUE, KueueKind

NAME = "kueue.standin.trainingrun.dev"
DEFAULT_QUEUE = "default"
_WEBHOOKS = KueueKind(
    "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"
)


async def serve(kube: SandboxKube) -> None:
    async def review(request: web.Request) -> web.Response:
        body = await request.json()
        asked = body.pop("request")
        answer = {"uid": asked["uid"], "allowed": True}
        if patch := await _patch(kube, asked["namespace"], asked["object"]):
            answer |= {"patchType": "JSONPatch", "patch": _base64(json.dumps(patch).encode())}
        return web.json_response(body | {"response": answer})

    application = web.Application(client_max_size=2**23)
    application.router.add_post("/", review)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    tls, authority = loopback_server_tls()
    port = Port()
    try:
        await web.TCPSite(runner, LOOPBACK, port.number, ssl_context=tls).start()
        path = f"{_WEBHOOKS.path(name=NAME)}?fieldManager=kueue&force=true"
        await kube.call("PATCH", path, _configuration(port, authority), "application/apply-patch+yaml")
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
        port.release()


async def _patch(kube: SandboxKube, namespace: str, body: Object) -> list[Object]:
    labels = body["metadata"].get("labels", {})
    if is_part_of_a_job_set(body):
        return []
    # Asked live, so that a job made straight after the queue is taken too.
    if LABEL_QUEUE not in labels and not await kube.find(LOCAL_QUEUE.path(namespace, DEFAULT_QUEUE)):
        return []
    (job,) = (job_type(body) for job_type in JOB_TYPES if job_type.kind.name == body["kind"])
    job.suspend(True)
    return [
        {"op": "add", "path": "/metadata/labels", "value": {LABEL_QUEUE: DEFAULT_QUEUE} | labels},
        {"op": "add", "path": "/spec", "value": job.spec},
    ]


def _configuration(port: Port, authority: bytes) -> Object:
    rules = [
        {
            "apiGroups": [kind.group],
            "apiVersions": ["*"],
            "resources": [kind.plural],
            "operations": ["CREATE"],
        }
        for kind in (job_type.kind for job_type in JOB_TYPES)
    ]
    webhook = {
        "name": f"jobs.{GROUP}",
        "clientConfig": {"url": f"https://{LOOPBACK}:{port}/", "caBundle": _base64(authority)},
        "rules": rules,
        # Kueue's fails closed. This one outlives its process, and must not stop every Job of the cluster.
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    header = {"apiVersion": _WEBHOOKS.api_version, "kind": _WEBHOOKS.name}
    return header | {"metadata": {"name": NAME}, "webhooks": [webhook]}


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
