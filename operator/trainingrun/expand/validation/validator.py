"""The one validator. The operator and the CLI differ only in how much they know of the cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from trainingrun.api.base import Obj
from trainingrun.api.defaults import with_defaults
from trainingrun.api.errors import FieldError, InvalidSpec, parse, refuse
from trainingrun.api.spec import Spec
from trainingrun.expand.attempt import Attempt, OperatorConfig, output_uri
from trainingrun.expand.validation import composite
from trainingrun.expand.validation.fields import needs_results


@dataclass(frozen=True)
class Candidate:
    """A run to validate, with the numbers that its next attempt would have."""

    namespace: str
    name: str
    uid: str
    # As written, for its children to inherit from.
    raw_spec: Obj
    # With defaults applied.
    spec: Spec
    revision: int = 1
    attempt: int = 1


@dataclass(frozen=True)
class ClusterFacts:
    """What is known of the cluster. What is not known is never held against a run."""

    config: OperatorConfig
    # The name of the engine that a spec would get, and the objects that it would make.
    choose_engine: Callable[[Spec], str]
    render: Callable[[Attempt], object]
    # The layers of defaults that `raw_spec` lacks, lowest first. None if there may be any.
    defaults: Sequence[Obj] | None = None
    # Whether the operator may call this MLflow address.
    may_call: Callable[[str], bool] = lambda _: True
    # Whether a cluster, by name, is registered for a namespace. If None, a run for one is checked as if it ran here.
    may_use: Callable[[str, str], bool] | None = None


def validate(run: Candidate, cluster: ClusterFacts) -> None:
    """Raises InvalidSpec."""
    spec = run.spec
    _check_registered_step(spec)
    if spec.composite:
        _check_composite(run, cluster)
    elif spec.cluster_name and cluster.may_use:
        # The rest is for the other cluster to judge, which has its own defaults and GPU classes.
        if not cluster.may_use(spec.cluster_name, run.namespace):
            raise refuse(
                ("clusterName",),
                f"no cluster {spec.cluster_name!r} is registered for this namespace; "
                "ask the administrator to add it to TRAININGRUN_CLUSTERS",
            )
    else:
        _check_single(run, cluster)


def _check_registered_step(spec: Spec) -> None:
    steps = [step.name for step in spec.steps]
    if spec.register_ and (named := spec.register_.step) and named not in steps:
        raise refuse(
            ("register", "step"),
            f"there is no step {named!r}; use one of {', '.join(steps)}"
            if steps
            else "belongs in the register at a pipeline's top level; remove it here",
        )


def _check_composite(run: Candidate, cluster: ClusterFacts) -> None:
    def errors_of_child(raw: Obj) -> list[FieldError]:
        try:
            child = parse(Spec, with_defaults(raw, cluster.defaults or (), child=True))
            validate(replace(run, raw_spec=raw, spec=child), cluster)
        except InvalidSpec as invalid:
            return list(invalid.faults)
        return []

    spec = run.spec
    composite.check(spec, run.raw_spec, errors_of_child)
    if spec.sweep:
        _check_tracking(spec, "sweep", cluster)
    tracked_by_step = any(step.cluster_name or step.tracking.uri for step in spec.steps)
    if spec.steps and not tracked_by_step and (spec.gates or spec.register_):
        _check_tracking(spec, "gates" if spec.gates else "register", cluster)
    piped = any(each.step for step in spec.steps for each in step.inputs)
    sweeps = {step.name for step in spec.steps if step.sweep}
    piped = piped or any(each.step not in sweeps for step in spec.steps for each in step.parameters_from)
    stored = spec.storage.uri or any(step.storage.uri or step.cluster_name for step in spec.steps)
    if piped and not stored and cluster.defaults is not None:
        raise refuse(("storage", "uri"), "steps pass outputs through storage; set it")


def _check_single(run: Candidate, cluster: ClusterFacts) -> None:
    spec = run.spec
    cluster.render(
        Attempt(
            *(run.namespace, run.name, run.uid, run.revision, run.attempt),
            spec=spec,
            engine=cluster.choose_engine(spec),
            config=cluster.config,
            output_uri=output_uri(spec, run.namespace, run.name, run.uid, run.revision),
            input_uris={each.name: "s3://bucket/prefix/" for each in spec.inputs if each.run},
        )
    )
    for position, each in enumerate(spec.inputs):
        if each.run == run.name:
            raise refuse(("inputs", position, "run"), "names this run itself; name another")
    if field := "tracking.runPolicy" if spec.tracking.run_policy == "Create" else needs_results(spec):
        _check_tracking(spec, field, cluster)


def _check_tracking(spec: Spec, field: str, cluster: ClusterFacts) -> None:
    if spec.cluster_name:
        return  # that cluster has defaults of its own
    uri = spec.tracking.uri
    if spec.tracking.run_policy == "None" or (not uri and cluster.defaults is not None):
        raise refuse(
            (field,), "needs results from an MLflow server; set tracking.uri, with a runPolicy that reads it"
        )
    if uri and not cluster.may_call(uri):
        raise refuse(
            ("tracking", "uri"),
            f"{field} needs results, and the operator may not call {uri}; "
            "ask the administrator to add it to TRAININGRUN_MLFLOW_ORIGINS",
        )
