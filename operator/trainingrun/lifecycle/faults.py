"""What is wrong with a spec as it stands, found before anything is stopped or stored for it."""

from dataclasses import replace

from trainingrun.api.base import Obj
from trainingrun.api.faults import Fault, InvalidSpec, refuse
from trainingrun.api.merge import tidy
from trainingrun.api.spec import Engine, Spec
from trainingrun.expand import family
from trainingrun.expand.attempt import Attempt, job_kind, output_uri
from trainingrun.expand.checks import needs_results
from trainingrun.expand.engines import expand
from trainingrun.lifecycle.turn import Turn


def engine_for(turn: Turn, spec: Spec) -> Engine:
    installed = job_kind("TrainingOperator", spec.framework)[1] in turn.seen.kinds
    return spec.engine or ("TrainingOperator" if installed else "Job")


def fault(turn: Turn) -> InvalidSpec | None:
    try:
        _check(turn, turn.run.spec)
    except InvalidSpec as invalid:
        return invalid
    return None


def _check(turn: Turn, spec: Spec | InvalidSpec) -> None:
    if isinstance(spec, InvalidSpec):
        raise InvalidSpec(spec.faults)
    if spec.composite:
        _check_family(turn, spec)
    elif spec.cluster_name:
        # The rest is for the other cluster to judge, which has its own defaults and GPU classes.
        if not turn.settings.may_use(spec.cluster_name, turn.run.namespace):
            raise refuse(
                ("clusterName",),
                f"no cluster {spec.cluster_name!r} is registered for this namespace; "
                "ask the administrator to add it to TRAININGRUN_CLUSTERS",
            )
    else:
        _check_single(turn, spec)


def _check_family(turn: Turn, spec: Spec) -> None:
    def judge(raw: Obj) -> list[Fault]:
        try:
            _check(turn, replace(turn.run, raw_spec=raw, child=True).spec)
        except InvalidSpec as invalid:
            return list(invalid.faults)
        return []

    family.check(spec, tidy(turn.run.raw_spec), judge)
    if spec.sweep and not spec.cluster_name:
        _check_tracking(turn, spec, "sweep")
    elsewhere = spec.cluster_name or any(step.cluster_name or step.tracking.uri for step in spec.steps)
    if spec.steps and not elsewhere and (spec.gates or spec.register_):
        _check_tracking(turn, spec, "gates" if spec.gates else "register")
    piped = any(each.step for step in spec.steps for each in step.inputs)
    if (
        piped
        and not spec.storage.uri
        and not any(step.storage.uri or step.cluster_name for step in spec.steps)
    ):
        raise refuse(("storage", "uri"), "steps pass outputs through storage; set it")


def _check_single(turn: Turn, spec: Spec) -> None:
    status, run = turn.status, turn.run
    expand(
        Attempt(
            *(run.namespace, run.name, run.uid, status.revision + 1, status.attempt + 1),
            spec=spec,
            engine=engine_for(turn, spec),
            site=turn.settings.site,
            output_uri=output_uri(spec, run.namespace, run.name, run.uid, status.revision + 1),
            input_uris={each.name: "s3://bucket/prefix/" for each in spec.inputs if each.run},
        )
    )
    for position, each in enumerate(spec.inputs):
        if each.run == run.name:
            raise refuse(("inputs", position, "run"), "names this run itself; name another")
    if field := "tracking.runPolicy" if spec.tracking.run_policy == "Create" else needs_results(spec):
        _check_tracking(turn, spec, field)


def _check_tracking(turn: Turn, spec: Spec, field: str) -> None:
    if not spec.tracking.uri or spec.tracking.run_policy == "None":
        raise refuse(
            (field,), "needs results from an MLflow server; set tracking.uri, with a runPolicy that reads it"
        )
    if not turn.settings.may_call(spec.tracking.uri):
        raise refuse(
            ("tracking", "uri"),
            f"{field} needs results, and the operator may not call {spec.tracking.uri}; "
            "ask the administrator to add it to TRAININGRUN_MLFLOW_ORIGINS",
        )
