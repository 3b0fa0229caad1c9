"""Short-lived Jobs: one that opens a claim, one that tries a run's access, and one that looks for room.

Each has a deadline, so the cluster removes it by itself if the program that made it is killed.
"""

import re
from dataclasses import replace

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.merge import merge
from trainingrun.api.spec import Spec
from trainingrun.expand.attempt import WORK_VOLUME, Attempt, replicas
from trainingrun.expand.pod import agent, claims
from trainingrun.expand.pod.environment import INDEX
from trainingrun.expand.pod.template import pod_template

LABEL_HELPER = f"{names.GROUP}/helper"
LEASE_SECONDS = 120
CLAIM_CONTAINER, STORAGE_CONTAINER, MLFLOW_CONTAINER = "claim", "storage", "mlflow"

# Of a run's pod, what decides who it is and whether it is admitted; and what decides where it can connect.
_IDENTITY = ("serviceAccountName", "imagePullSecrets", "securityContext", "tolerations")
_NETWORK = ("nodeSelector", "hostNetwork", "hostAliases", "dnsPolicy", "dnsConfig", "runtimeClassName")
_PLACEMENT = (
    "nodeSelector",
    "affinity",
    "topologySpreadConstraints",
    "schedulerName",
    "runtimeClassName",
    "resourceClaims",
)
# The trainer's variables that would break our image's Python.
_OF_THE_IMAGE = re.compile(r"PATH|PYTHON\w*|LD_\w+")
_FILE_VOLUMES = {"secret", "configMap", "projected"}


def claim_job(spec: Spec, image: str, claim: str, writable: bool, beside: Obj | None) -> Obj:
    """Its pod idles, as the run's user, with the claim mounted. `beside` is a pod whose node it must share."""
    own = {
        "serviceAccountName": spec.service_account_name,
        "imagePullSecrets": [secret.to_json() for secret in spec.image_pull_secrets],
        "tolerations": spec.placement.tolerations,
        "containers": [{"name": names.TRAINER}],
    }
    template = merge({"metadata": spec.pod_metadata.to_json(), "spec": own}, spec.pod_template or {})
    container = _container(CLAIM_CONTAINER, image, spec, template["spec"]) | {"command": ["sleep", "86400"]}
    pod = _picked(template["spec"], _IDENTITY) | {"volumes": [], "containers": [container]}
    claims.give_agent(pod, container, [claim], claim if writable else None)
    if beside:
        node = {"key": "metadata.name", "operator": "In", "values": [beside["spec"]["nodeName"]]}
        terms = {"nodeSelectorTerms": [{"matchFields": [node]}]}
        pod["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        pod["tolerations"] = beside["spec"].get("tolerations", [])
    return _job("claim", template["metadata"], pod | {"automountServiceAccountToken": False})


def check_job(attempt: Attempt) -> Obj:
    """One container has what the run's agent would have, and one what its trainer would. Raises InvalidSpec."""
    leader = replace(replicas(attempt.spec)[0], gpu=None)
    template = pod_template(attempt, leader, names.TRAINER, {"name": INDEX, "value": "0"})
    theirs, image = template["spec"], attempt.config.agent_image
    containers = []
    for fetch in (each for each in theirs.get("initContainers", []) if each["name"] == names.FETCH_CONTAINER):
        containers.append(fetch | {"name": STORAGE_CONTAINER, "args": ["storage"]})
    if attempt.spec.tracking.uri:
        trainer = theirs["containers"][0]
        files = {each["name"] for each in theirs["volumes"] if each.keys() & _FILE_VOLUMES}
        access = {
            "args": ["mlflow"],
            "env": [each for each in trainer["env"] if not _OF_THE_IMAGE.fullmatch(each["name"])],
            "envFrom": trainer.get("envFrom", []),
            "volumeMounts": [
                each
                for each in trainer["volumeMounts"]
                if each["name"] in files and not each["name"].startswith(f"{WORK_VOLUME}-")
            ],
        }
        containers.append(_container(MLFLOW_CONTAINER, image, attempt.spec, theirs) | access)
    for each in containers:
        each["command"] = ["trainingrun", "agent", "check", "--message", agent.MESSAGE_FILE]
        each |= {
            "terminationMessagePath": agent.MESSAGE_FILE,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
    mounted = {mount["name"] for each in containers for mount in each.get("volumeMounts", [])}
    pod = _picked(theirs, (*_IDENTITY, *_NETWORK, "automountServiceAccountToken"))
    pod |= {"containers": containers, "volumes": [v for v in theirs["volumes"] if v["name"] in mounted]}
    if nodes := theirs.get("affinity", {}).get("nodeAffinity"):
        pod["affinity"] = {"nodeAffinity": nodes}
    return _job("doctor", template["metadata"], pod)


def room_job(attempt: Attempt, count: int) -> Obj:
    """Idle pods that are placed as more workers would be, but without the priority to preempt for it."""
    roles = replicas(attempt.spec.model_copy(update={"nodes": 2}))
    worker = next(role for role in roles if role.role == "worker")
    template = pod_template(attempt, worker, names.TRAINER, {"name": INDEX, "value": "0"})
    theirs, role = template["spec"], {names.LABEL_ROLE: names.PLACEHOLDER}
    sidecars = (each for each in theirs.get("initContainers", ()) if each.get("restartPolicy") == "Always")
    idle = _container(names.PLACEHOLDER, attempt.config.agent_image, attempt.spec, theirs)
    containers = [
        idle
        | {
            "name": each["name"],
            "command": ["sleep", str(LEASE_SECONDS)],
            "resources": each.get("resources", {}),
        }
        for each in (*theirs["containers"], *sidecars)
    ]
    pod = _picked(theirs, (*_IDENTITY, *_PLACEMENT)) | {"containers": containers}
    job = _job("room", template["metadata"], pod | {"automountServiceAccountToken": False})
    job["metadata"] = attempt.metadata(f"{attempt.job_name}-room") | {"labels": attempt.labels | role}
    ours = {
        key: value for key, value in template["metadata"]["labels"].items() if key.startswith(names.GROUP)
    }
    job["spec"]["template"]["metadata"]["labels"] |= ours | role
    job["spec"] |= {"parallelism": count, "completions": count}
    return job


def _container(name: str, image: str, spec: Spec, run_pod: Obj) -> Obj:
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "env": [],
        "volumeMounts": [],
        "resources": agent.resources(spec),
        "securityContext": agent.RESTRICTED | agent.user(run_pod),
    }


def _picked(pod: Obj, fields: tuple[str, ...]) -> Obj:
    return {field: pod[field] for field in fields if pod.get(field) not in (None, [], {})}


def _job(purpose: str, metadata: Obj, pod: Obj) -> Obj:
    """With a run's labels, the operator would take the pod for one of that run's."""
    theirs = {
        part: {k: str(v) for k, v in metadata.get(part, {}).items() if not k.startswith(f"{names.GROUP}/")}
        for part in ("labels", "annotations")
    }
    theirs["labels"] = {"sidecar.istio.io/inject": "false"} | theirs["labels"] | {LABEL_HELPER: purpose}
    fixed = {"restartPolicy": "Never", "enableServiceLinks": False, "terminationGracePeriodSeconds": 1}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"generateName": f"trainingrun-{purpose}-", "labels": {LABEL_HELPER: purpose}},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": LEASE_SECONDS,
            "ttlSecondsAfterFinished": 30,
            "template": {"metadata": theirs, "spec": pod | fixed},
        },
    }
