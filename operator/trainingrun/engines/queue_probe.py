"""A job for a dry run, which shows whether Kueue manages its kind: Kueue's webhook then suspends it."""

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.spec import Framework, Spec
from trainingrun.engines.protocol import Engine, JobKind
from trainingrun.expand.attempt import Attempt, OperatorConfig

# A job is refused unless its prerequisite exists, and a dry run stores none. One of these may take its place.
SHARED_PREREQUISITES = {
    "TrainJob": JobKind("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "clustertrainingruntimes")
}


def integration(kind: JobKind) -> str:
    """As Kueue's configuration lists it under `integrations.frameworks`."""
    return f"{kind.group}/{kind.name.lower()}"


def job(engine: Engine, framework: Framework, namespace: str, queue: str, shared: str | None = None) -> Obj:
    """Labelled for the queue, and not suspended. `shared` names one of `SHARED_PREREQUISITES`."""
    spec = Spec(image="127.0.0.1:1/x", framework=framework)
    attempt = Attempt(
        namespace=namespace,
        name="doctor",
        uid="00000000-0000-0000-0000-000000000000",
        revision=1,
        number=1,
        spec=spec,
        engine=engine.name,
        config=OperatorConfig(),
        spec_hash="",
    )
    body = engine.render(attempt)[0]
    body["metadata"]["labels"] = {names.LABEL_QUEUE: queue}
    if shared:
        body["spec"]["runtimeRef"] = {"kind": SHARED_PREREQUISITES[body["kind"]].name, "name": shared}
    return body
