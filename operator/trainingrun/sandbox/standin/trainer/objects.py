"""Paths, owners and conditions of the objects that both controllers handle."""

from typing import NamedTuple

from trainingrun.sandbox.kube import Object, now

TRAINER_GROUP = "trainer.kubeflow.org"
TRAINER_API = f"{TRAINER_GROUP}/v1alpha1"
JOBSET_API = "jobset.x-k8s.io/v1alpha2"


class Key(NamedTuple):
    """A TrainJob, and the JobSet and Service that share its name."""

    namespace: str
    name: str

    @classmethod
    def of(cls, body: Object) -> "Key":
        return cls(body["metadata"]["namespace"], body["metadata"]["name"])

    @property
    def trainjob(self) -> str:
        return f"/apis/{TRAINER_API}/namespaces/{self.namespace}/trainjobs/{self.name}"

    @property
    def jobset(self) -> str:
        return f"/apis/{JOBSET_API}/namespaces/{self.namespace}/jobsets/{self.name}"

    @property
    def jobs(self) -> str:
        return f"/apis/batch/v1/namespaces/{self.namespace}/jobs"


def runtime_path(trainjob: Object) -> str:
    reference = trainjob["spec"]["runtimeRef"]
    scope = f"namespaces/{Key.of(trainjob).namespace}/" if reference["kind"] == "TrainingRuntime" else ""
    return f"/apis/{TRAINER_API}/{scope}{reference['kind'].lower()}s/{reference['name']}"


def runtime_not_found(trainjob: Object) -> str:
    reference = trainjob["spec"]["runtimeRef"]
    return f'{reference["kind"]}.{TRAINER_GROUP} "{reference["name"]}" not found'


def child_metadata(owner: Object, name: str) -> Object:
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"name": name, "ownerReferences": [reference | {"controller": True, "blockOwnerDeletion": True}]}


def suspended(body: Object) -> bool:
    return bool(body["spec"].get("suspend"))


def true_condition(body: Object, kind: str) -> Object | None:
    conditions = body.get("status", {}).get("conditions", [])
    return next((c for c in conditions if c["type"] == kind and c["status"] == "True"), None)


def set_condition(body: Object, kind: str, value: bool, reason: str, message: str) -> bool:
    """Returns whether that changed anything. A condition that was never true is not added as false."""
    if bool(true_condition(body, kind)) == value:
        return False
    conditions = body.setdefault("status", {}).setdefault("conditions", [])
    condition = {"type": kind, "status": str(value), "reason": reason, "message": message}
    place = next((i for i, c in enumerate(conditions) if c["type"] == kind), len(conditions))
    conditions[place : place + 1] = [condition | {"lastTransitionTime": now()}]
    return True
