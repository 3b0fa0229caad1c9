"""Trainer's admission webhook: no TrainJob is created or updated unless its runtime exists."""

import asyncio
import base64
import json

from aiohttp import web

from trainingrun.sandbox.credentials import loopback_server_tls
from trainingrun.sandbox.kube import Object, SandboxKube
from trainingrun.sandbox.ports import LOOPBACK, Port
from trainingrun.sandbox.standin.trainer.objects import TRAINER_GROUP, runtime_not_found, runtime_path

CONFIGURATION = "trainer.standin.trainingrun.dev"
_API = "admissionregistration.k8s.io/v1"


async def serve(kube: SandboxKube) -> None:
    async def review(request: web.Request) -> web.Response:
        body = await request.json()
        asked = body.pop("request")
        answer = {"uid": asked["uid"], "allowed": True}
        if await kube.find(runtime_path(asked["object"])) is None:
            answer |= {"allowed": False, "status": {"code": 403, "message": _refusal(asked["object"])}}
        return web.json_response(body | {"response": answer})

    application = web.Application(client_max_size=2**23)
    application.router.add_post("/", review)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    tls, authority = loopback_server_tls()
    port = Port()
    try:
        await web.TCPSite(runner, LOOPBACK, port.number, ssl_context=tls).start()
        path = f"/apis/{_API}/validatingwebhookconfigurations/{CONFIGURATION}?fieldManager=trainer&force=true"
        await kube.call("PATCH", path, _configuration(port, authority), "application/apply-patch+yaml")
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
        port.release()


def _refusal(trainjob: Object) -> str:
    reference = {key: trainjob["spec"]["runtimeRef"][key] for key in ("name", "apiGroup", "kind")}
    namespaced = reference["kind"] == "TrainingRuntime"
    field, noun = (
        ("runtimeRef", "trainingRuntime") if namespaced else ("RuntimeRef", "clusterTrainingRuntime")
    )
    return (
        f"spec.{field}: Invalid value: {json.dumps(reference, separators=(',', ':'))}: "
        f"{runtime_not_found(trainjob)}: specified {noun} must be created before the TrainJob is created"
    )


def _configuration(port: Port, authority: bytes) -> Object:
    rule = {"apiGroups": [TRAINER_GROUP], "apiVersions": ["*"], "resources": ["trainjobs"]}
    webhook = {
        "name": f"validator.trainjob.{TRAINER_GROUP}",
        "clientConfig": {
            "url": f"https://{LOOPBACK}:{port}/",
            "caBundle": base64.b64encode(authority).decode(),
        },
        "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
        # The configuration outlives this process, and must not lock a cluster that has other plans.
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return {
        "apiVersion": _API,
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": CONFIGURATION},
        "webhooks": [webhook],
    }
