"""The verdict on a pipeline or a sweep whose children have all ended."""

from collections.abc import Sequence

from trainingrun.api.spec import Spec
from trainingrun.api.status import Phase, Reason, StepStatus
from trainingrun.expand.children import Node
from trainingrun.lifecycle.backup.receipt import child_status
from trainingrun.lifecycle.composite import child_values, pipeline, sweep_ending
from trainingrun.lifecycle.composite.child_runs import notes, reference
from trainingrun.lifecycle.composite.trials import state
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.results.gates import finish, judge
from trainingrun.lifecycle.results.registration import Source


def _renewed(ctx: ReconcileContext, step: StepStatus) -> bool:
    """Whether it is a sweep that went on in this revision, as the same execution."""
    ended = found.completion_time if step.best_trial and (found := child_status(ctx, step.run)) else None
    return bool(ended and ctx.status.start_time and ended > ctx.status.start_time)


def sum_up(ctx: ReconcileContext, spec: Spec, nodes: Sequence[Node]) -> None:
    reused = False
    if spec.sweep:
        best = state(ctx).best
        name, token, failed = best.run if best else "", "", sweep_ending.failure(spec.sweep, state(ctx))
        success, where = sweep_ending.success(spec.sweep, state(ctx)), notes(ctx).source
    else:
        metrics, step = pipeline.gather(ctx, nodes)
        last = pipeline.result_step(ctx, nodes)
        name, token = (last.run or "", f"{last.hash}-{last.execution}") if last else ("", "")
        if last and last.best_trial:
            token += f"-{last.best_trial}"
        reused = last is not None and last.execution < ctx.status.attempt and not _renewed(ctx, last)
        failed = f"Step {step.name} failed ({step.reason}): {step.message}" if step else None
        success = f"All {len(nodes)} steps succeeded."
        where = reference(found) if (found := child_status(ctx, name)) else None
    waiting = None
    if spec.steps:
        waiting = child_values.take_from_steps(ctx, spec, nodes, metrics, not (failed or notes(ctx).stopping))
    elif not (failed or notes(ctx).stopping):
        waiting = child_values.complete_best_trial(ctx, spec)
    if notes(ctx).stopping == Reason.CANCELLED:
        finish(
            ctx, Phase.FAILED, Reason.CANCELLED, "Cancelled. To run again, remove cancel and change rerun."
        )
    elif notes(ctx).stopping:
        message = (
            f"Still running after timeout ({spec.timeout}). Raise it; then any how-it-runs edit, such as an "
            "annotation in podMetadata, resumes what it stopped, and a new rerun starts afresh."
        )
        finish(ctx, Phase.FAILED, Reason.TIMED_OUT, message)
    elif failed:
        finish(ctx, Phase.FAILED, Reason.STEP_FAILED, failed)
    elif waiting:
        ctx.set_phase(Phase.RUNNING, Reason.COLLECTING_RESULTS, waiting)
    else:
        # The child knows which paths its output has; the parent keeps only the address.
        output = found.output if (found := child_status(ctx, name)) else ctx.status.output
        tracked = child_values.tracked_at(where) if where else None
        trained = (
            (found.completion_time if found and reused else None) or ctx.status.completion_time or ctx.stamp
        )
        judge(ctx, success, Source(f"{notes(ctx).uid}/{name}/{token}", tracked, output, trained, reused))
