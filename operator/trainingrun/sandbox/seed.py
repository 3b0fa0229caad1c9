"""What a new sandbox holds: the CRDs, the operator's account, a bucket and the namespace's defaults."""

import asyncio

import yaml

from trainingrun.api.names import DEFAULTS_CONFIG_MAP
from trainingrun.controller.permissions import CLUSTER_RULES, LEASE_RULES, NAMESPACED_RULES
from trainingrun.sandbox.credentials import LIFETIME
from trainingrun.sandbox.kube import Object, SandboxKube, core
from trainingrun.sandbox.layout import S3_SECRET
from trainingrun.sandbox.standin.crds import stand_in_crds

BUCKET = "trainingrun"
REGION = "us-east-1"
OPERATOR_NAMESPACE = "trainingrun-system"
OPERATOR_ACCOUNT = "trainingrun-operator"
_RBAC = "/apis/rbac.authorization.k8s.io/v1"


def definitions() -> list[Object]:
    from trainingrun.api.crd import crd, schedule_crd  # slow, so it is imported while the API server starts

    return [crd(), schedule_crd(), *stand_in_crds()]


async def install_crd(kube: SandboxKube, crd: Object) -> None:
    await kube.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
    while not await kube.discovers(crd["spec"]["group"], crd["spec"]["names"]["plural"]):
        await asyncio.sleep(0.1)


async def create_operator_account(kube: SandboxKube) -> str:
    """Give the operator the rights of a real installation and no more. Returns its token."""
    named = {"metadata": {"name": OPERATOR_ACCOUNT}}
    await kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": OPERATOR_NAMESPACE}})
    await kube.call("POST", core(OPERATOR_NAMESPACE, "serviceaccounts"), named)
    subjects = [{"kind": "ServiceAccount", "name": OPERATOR_ACCOUNT, "namespace": OPERATOR_NAMESPACE}]
    for kind, path, rules in (
        ("ClusterRole", f"{_RBAC}/clusterrole", NAMESPACED_RULES + CLUSTER_RULES),
        ("Role", f"{_RBAC}/namespaces/{OPERATOR_NAMESPACE}/role", LEASE_RULES),
    ):
        await kube.call("POST", f"{path}s", named | {"rules": rules})
        binding = {"subjects": subjects, "roleRef": {"kind": kind, "name": OPERATOR_ACCOUNT}}
        await kube.call("POST", f"{path}bindings", named | binding)
    request = {"spec": {"expirationSeconds": int(LIFETIME.total_seconds())}}
    answer = await kube.call(
        "POST", core(OPERATOR_NAMESPACE, "serviceaccounts", f"{OPERATOR_ACCOUNT}/token"), request
    )
    return str(answer["status"]["token"])


async def create_defaults(kube: SandboxKube, mlflow: str, s3: str, keys: dict[str, str]) -> None:
    while await kube.find("/api/v1/namespaces/default") is None:
        await asyncio.sleep(0.1)
    spec = {
        "tracking": {"uri": mlflow},
        "storage": {"uri": f"s3://{BUCKET}/runs", "endpoint": s3, "secretName": S3_SECRET},
    }
    defaults = {"metadata": {"name": DEFAULTS_CONFIG_MAP}, "data": {"spec": yaml.safe_dump(spec)}}
    await kube.call("POST", core("default", "secrets"), {"metadata": {"name": S3_SECRET}, "stringData": keys})
    await kube.call("POST", core("default", "configmaps"), defaults)


def bucket_request(method: str, url: str, keys: dict[str, str], body: bytes = b"") -> dict[str, str]:
    """The signed headers of an S3 request; a whole boto3 client would cost a second."""
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    request = AWSRequest(method, url, data=body)
    credentials = Credentials(keys["AWS_ACCESS_KEY_ID"], keys["AWS_SECRET_ACCESS_KEY"])
    S3SigV4Auth(credentials, "s3", REGION).add_auth(request)
    return dict(request.headers.items())
