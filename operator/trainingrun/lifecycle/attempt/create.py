"""Beginning an attempt: store the intent, then create its objects."""

import bisect
from datetime import timedelta

from trainingrun.api.base import quantity
from trainingrun.api.names import ANNOTATION_MLFLOW_PARENT, TAG_PARENT_RUN, TAG_REPLICA
from trainingrun.api.results import ExternalError
from trainingrun.api.spec import Spec
from trainingrun.api.status import Current, JobReference, Output, Phase, Reason
from trainingrun.engines import registry
from trainingrun.engines.protocol import Engine
from trainingrun.expand.attempt import Attempt, output_uri, replicas
from trainingrun.expand.memory import with_memory
from trainingrun.expand.pod.environment import mlflow_run_name, mlflow_tags
from trainingrun.lifecycle.attempt import bad_nodes
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.diagnosis.pending import awaiting_pods, missing_definition
from trainingrun.lifecycle.plan import Create, OpenExperiment, OpenRun
from trainingrun.lifecycle.quota import claims
from trainingrun.lifecycle.results.metrics import take, tracked
from trainingrun.lifecycle.rules import ConditionState
from trainingrun.lifecycle.validation import spec_error

_EXPERIMENT_PATIENCE = timedelta(seconds=5)


def begin(ctx: ReconcileContext, spec: Spec) -> None:
    """Nothing of an earlier attempt is left."""
    engine = registry.choose(spec, ctx.observed.kinds)
    kind = engine.kinds[spec.framework]
    if not registry.is_installed(engine, spec.framework, ctx.observed.kinds):
        return ctx.set_phase(Phase.PENDING, *missing_definition(kind.name))
    if waiting := pin_inputs(ctx, spec):
        return ctx.set_phase(Phase.PENDING, Reason.WAITING_FOR_INPUT, waiting)
    _pin_output(ctx, spec)
    ctx.set(attempt=ctx.status.attempt + 1, start_time=ctx.status.start_time or ctx.stamp)
    bad_nodes.forget_expired(ctx)
    ctx.set(nodes=_most_nodes(ctx, spec) if spec.min_nodes else None)
    attempt = _attempt(ctx, spec, engine)
    ctx.set(resumed_from=None)
    tracking = spec.tracking if spec.tracking.uri and spec.tracking.run_policy != "None" else None
    parent_run, _, server = ctx.run.annotations.get(ANNOTATION_MLFLOW_PARENT, "").partition(" ")
    if tracking and tracking.uri == server:
        tracking = tracking.model_copy(update={"tags": tracking.tags | {TAG_PARENT_RUN: parent_run}})
    ctx.set(
        job=JobReference(api_version=kind.api_version, kind=kind.name, name=attempt.job_name),
        current=Current(
            uid=ctx.run.uid,
            leader=engine.leader(attempt),
            pods=_pod_count(attempt),
            tracking=tracking,
            since=ctx.stamp,
        ),
    )
    if tracking:
        ctx.tracked = ConditionState("Unknown", "Searching", f"No MLflow run yet at {tracking.uri}.")
    else:
        cause = "tracking.runPolicy is None" if spec.tracking.uri else "tracking.uri is not set"
        ctx.tracked = ConditionState("False", "NotConfigured", f"MLflow is not read, because {cause}.")
    ctx.set_phase(Phase.PENDING, Reason.STARTING, awaiting_pods(ctx))
    return create(ctx, spec)


def create(ctx: ReconcileContext, spec: Spec) -> None:
    """Ask for the stored attempt's objects, once there is room for all its pods and MLflow is ready for it."""
    engine = ctx.engine
    if spec.min_nodes and ctx.observed.quotas and claims.is_open(ctx):
        _fit_quotas(ctx, spec, engine)
    if claims.must_wait(ctx, _attempt(ctx, spec, engine)):
        return
    if problem := _prepare_mlflow(ctx, _attempt(ctx, spec, engine)):
        if problem.message:
            ctx.set_phase(Phase.PENDING, Reason.WAITING_FOR_TRACKING, problem.message)
        return
    # Only the write of the intent proves that there is no job yet, and was none.
    if not ctx.begun:
        ctx.require_live_read()
    ctx.actions.append(Create(ctx.status.attempt, registry.expand(_attempt(ctx, spec, engine))))


def _most_nodes(ctx: ReconcileContext, spec: Spec) -> int:
    notes = ctx.status.resizing
    return min(spec.nodes, (notes and notes.nodes) or spec.nodes)


def _pod_count(attempt: Attempt) -> int:
    return sum(role.count for role in replicas(attempt.spec))


def _fit_quotas(ctx: ReconcileContext, spec: Spec, engine: Engine) -> None:
    """The largest size whose turn it is, or else the smallest."""
    assert spec.min_nodes is not None
    most = _most_nodes(ctx, spec)
    least = min(spec.min_nodes, most)

    def too_large(size: int) -> bool:
        return claims.shortage(ctx, _attempt(ctx, spec, engine, size)) is not None

    ctx.set(nodes=least + bisect.bisect_left(range(least + 1, most + 1), True, key=too_large))
    attempt = _attempt(ctx, spec, engine)
    ctx.update_attempt(leader=engine.leader(attempt), pods=_pod_count(attempt))


def as_created(ctx: ReconcileContext) -> Attempt | None:
    """The live attempt, unless the spec no longer says what it was made from."""
    unchanged = not (ctx.new_revision or ctx.new_runtime or spec_error(ctx))
    return _attempt(ctx, ctx.spec, ctx.engine) if ctx.spec and unchanged else None


def _prepare_mlflow(ctx: ReconcileContext, attempt: Attempt) -> ExternalError | None:
    unanswered = ExternalError("", "")
    if (where := tracked(ctx)) is None or where.run_id:
        return None
    if where.tracking.run_policy == "Create":
        tags = mlflow_tags(attempt) | {TAG_REPLICA: where.leader}
        if (reading := ctx.ask(OpenRun(where, mlflow_run_name(attempt), tags))) is None:
            return unanswered
        take(ctx, reading)
        if reading.results is None:
            return reading.problem or unanswered
        ctx.update_attempt(run_id=reading.results.run_id)
    elif where.tracking.experiment:
        # Scripts that start together race to create it, and the losers crash. An outage stops nothing.
        if (reading := ctx.ask(OpenExperiment(where.tracking))) is not None:
            take(ctx, reading)
        elif not ctx.passed(ctx.current.since + _EXPERIMENT_PATIENCE):
            return unanswered
    return None


def _attempt(ctx: ReconcileContext, spec: Spec, engine: Engine, nodes: int | None = None) -> Attempt:
    run, status = ctx.run, ctx.status
    if nodes := nodes or status.nodes:
        spec = spec.model_copy(update={"nodes": nodes})
    if status.memory and (most := ctx.policy.retry.max_memory):
        spec = with_memory(spec, min(status.memory, most, key=quantity))
    if status.current and status.current.tracking:
        spec = spec.model_copy(update={"tracking": status.current.tracking})
    return Attempt(
        *(run.namespace, run.name, run.uid, status.revision, status.attempt),
        spec=spec,
        engine=engine.name,
        config=ctx.settings.config,
        spec_hash=status.spec_hash or "",
        output_uri=status.output.uri if status.output else None,
        input_uris=status.inputs,
        commits=status.commits,
        requirements=status.requirements,
        mlflow_run_id=status.current.run_id if status.current else None,
        parent_uid=run.parent_uid,
        avoided_nodes=[each.name for each in status.avoided_nodes],
    )


def _pin_output(ctx: ReconcileContext, spec: Spec) -> None:
    """A revision keeps its folder's name, so its checkpoint is found again if storage moves and moves back."""
    run, pinned = ctx.run, ctx.status.output
    uri = output_uri(spec, run.namespace, run.name, run.uid, ctx.status.revision)
    if uri and pinned:
        uri = f"{uri.rsplit('/', 2)[0]}/{pinned.uri.rstrip('/').rpartition('/')[2]}/"
    ctx.set(output=Output(uri=uri) if uri else None)


def pin_inputs(ctx: ReconcileContext, spec: Spec) -> str | None:
    """All attempts of a revision read the same outputs. Returns what is still awaited."""
    pinned = dict(ctx.status.inputs)
    for each in spec.inputs:
        if not each.run or each.name in pinned:
            continue
        awaited = f"Input {each.name} needs the output of TrainingRun {each.run}"
        if (other := ctx.observed.neighbour(each.run)) is None:
            return f"{awaited}, which does not exist. Create it, or correct the name."
        status = other.status
        if status.observed_generation != other.generation or not status.finished:
            return f"{awaited}, which has not finished."
        if status.phase != Phase.SUCCEEDED:
            return f"{awaited}, which failed ({status.reason}). Fix that run, and this one starts."
        if status.output is None:
            return f"{awaited}, which kept none. Give that run storage, and change its rerun."
        pinned[each.name] = status.output.uri
    ctx.set(inputs=pinned)
    return None
