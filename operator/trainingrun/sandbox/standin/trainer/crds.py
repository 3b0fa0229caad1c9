"""Minimal CRDs for Trainer and JobSet, with the defaults and the checks that our objects can meet."""

from trainingrun.sandbox.kube import Object
from trainingrun.sandbox.standin.schema import minimal_crd, open_object
from trainingrun.sandbox.standin.trainer.objects import JOBSET_API, TRAINER_API, TRAINER_GROUP


def trainer_crds() -> list[Object]:
    runtime = open_object(template=open_object(spec=_jobset_spec()))
    return [
        _trainjob(),
        minimal_crd(TRAINER_API, "TrainingRuntime", runtime),
        minimal_crd(TRAINER_API, "ClusterTrainingRuntime", runtime, scope="Cluster"),
        minimal_crd(JOBSET_API, "JobSet", _jobset_spec()),
    ]


def _trainjob() -> Object:
    reference = open_object(
        name={"type": "string"},
        apiGroup={"type": "string", "default": TRAINER_GROUP},
        kind={"type": "string", "default": "ClusterTrainingRuntime"},
    )
    immutable = {"rule": "self == oldSelf", "message": "field is immutable"}
    spec = open_object(
        runtimeRef=reference | {"required": ["name"], "x-kubernetes-validations": [immutable]},
        suspend={"type": "boolean", "default": False},
        managedBy={"type": "string", "default": f"{TRAINER_GROUP}/trainjob-controller"},
    )
    crd = minimal_crd(TRAINER_API, "TrainJob", spec | {"required": ["runtimeRef"]})
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = [
        {
            "rule": "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",
            "message": "metadata.name must match RFC 1035 DNS label format",
        }
    ]
    return crd


def _jobset_spec() -> Object:
    # Stricter than a pod, which may repeat a variable and give a quantity as a fraction.
    quantities = {"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": True}}
    containers = _by_name(env=_by_name(), resources=open_object(requests=quantities, limits=quantities))
    pod = open_object(spec=open_object(containers=containers, initContainers=containers))
    return open_object(
        replicatedJobs=_by_name(
            replicas={"type": "integer", "default": 1},
            groupName={"type": "string", "default": "default"},
            template=open_object(spec=open_object(template=pod)),
        )
    )


def _by_name(**properties: Object) -> Object:
    return {
        "type": "array",
        "items": open_object(name={"type": "string"}, **properties) | {"required": ["name"]},
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["name"],
    }
