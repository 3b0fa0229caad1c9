"""A pipeline: which steps an edit runs again, which can start, and how it ends.

`status.steps` is the record. A step that it shows as finished is never run again, even if its child is deleted.
"""

from collections.abc import Sequence

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.hashes import spec_hashes
from trainingrun.api.status import Output, Phase, Reason, Status, StepStatus
from trainingrun.expand.children import Node, child_name, remedy_hash, result_nodes, with_inputs
from trainingrun.lifecycle.backup.receipt import child_status
from trainingrun.lifecycle.composite import accounts, child_runs, step_parameters
from trainingrun.lifecycle.composite.child_runs import Active, find, notes
from trainingrun.lifecycle.context import ReconcileContext, one_line
from trainingrun.lifecycle.revisions import MAX_INTERRUPTED

SKIPPED = "Skipped"
_ENDED = (Phase.SUCCEEDED, Phase.FAILED, SKIPPED)


def edit_must_wait(ctx: ReconcileContext, nodes: Sequence[Node]) -> str | None:
    """The running step that an edit would replace."""
    by_name = {node.name: node for node in nodes}
    for step in ctx.status.steps:
        node, found = by_name.get(step.name), find(ctx, step.run) if step.run else None
        if found is None or step.phase in _ENDED or found.status.phase != Phase.RUNNING:
            continue
        # A tear-down that overlapped the next set-up would undo it.
        if node and not node.reusable:
            return f"step {step.name}"
        # Whether it has to run again is known only once it has ended.
        if found.raw_spec.get("cancel"):
            return f"step {step.name}"
        replaced = node is None or node.hash != step.hash
        if replaced and ctx.policy.update_policy == "Wait":
            return f"step {step.name}"
    return None


def setting_up_or_tearing_down(ctx: ReconcileContext, nodes: Sequence[Node]) -> bool:
    runs = (
        find(ctx, child_name(ctx.run.name, ctx.first_uid, node.name)) for node in nodes if not node.reusable
    )
    return any(run and run.status.phase == Phase.RUNNING for run in runs)


def _caught_up(ctx: ReconcileContext, step: StepStatus) -> StepStatus:
    """Mark a step that was cancelled while an edit kept it from being followed."""
    found = find(ctx, step.run) if step.run and step.phase not in _ENDED else None
    if found and found.raw_spec.get("cancel") and found.status.phase not in (Phase.RUNNING, Phase.SUCCEEDED):
        return step.replace(reason=Reason.CANCELLED)
    return step


def _stopped(step: StepStatus) -> bool:
    return step.phase == SKIPPED or step.reason == Reason.CANCELLED


def _interrupted(step: StepStatus | None, node: Node) -> dict[str, int]:
    """By hash, the step's executions that an edit has cut short, this edit included."""
    if step is None or not node.reusable:
        return {}
    resumable = step.hash != node.hash and step.phase != Phase.SUCCEEDED and not _stopped(step)
    return step.interrupted | ({step.hash: step.execution} if resumable and step.run else {})


def _runs_differently(ctx: ReconcileContext, node: Node, step: StepStatus) -> bool:
    """Only then does a cancelled child start again in its revision."""
    status = child_status(ctx, step.run)
    return status is not None and status.runtime_hash != spec_hashes(node.spec).runtime_hash


def _may_be_mended(ctx: ReconcileContext, node: Node, step: StepStatus) -> bool:
    if step.remedy == node.remedy:
        return False
    # Otherwise only new gates or a new registration count, and not a default that was written out.
    status = None if ctx.new_runtime else child_status(ctx, step.run)
    return status is None or step.remedy != remedy_hash(node.spec, status.runtime_hash)


def replan(ctx: ReconcileContext, nodes: Sequence[Node], revised: bool, resuming: bool) -> bool:
    """Mark the steps that an edit runs again. Returns whether there are any.

    `resuming` says that a how-it-runs edit takes up what the timeout stopped.
    """
    before = {step.name: _caught_up(ctx, step) for step in ctx.status.steps}
    execution = ctx.status.attempt + 1

    def afresh(node: Node) -> StepStatus:
        cut_short = _interrupted(before.get(node.name), node)
        return StepStatus(
            name=node.name,
            phase=Phase.PENDING,
            hash=node.hash,
            search=node.search,
            # The same `rerun` as before the edit, by which the child knows its checkpoint again.
            execution=cut_short.pop(node.hash, execution),
            interrupted=dict(sorted(cut_short.items(), key=lambda each: each[1])[-MAX_INTERRUPTED:]),
        )

    def resumed(node: Node, step: StepStatus) -> StepStatus:
        """The same child and revision, so it goes on from its checkpoint or is only judged again."""
        step = accounts.follow_step(ctx, step)
        return afresh(node).replace(
            execution=step.execution, gpu_seconds=step.gpu_seconds, time=step.time, best_trial=step.best_trial
        )

    def edited(node: Node) -> StepStatus | None:
        step = before.get(node.name)
        if step is None or step.hash != node.hash:
            return afresh(node)
        if step.search != node.search and not _stopped(step):
            return resumed(node, step)
        if step.phase == Phase.FAILED and step.reason != Reason.CANCELLED and _may_be_mended(ctx, node, step):
            return resumed(node, step)
        if resuming and step.reason == Reason.CANCELLED and _runs_differently(ctx, node, step):
            return resumed(node, step)
        return None

    again = {node.name: step for node in nodes if (step := edited(node))}
    if again or ((revised or resuming) and any(map(_stopped, before.values()))):
        redone = {
            node.name
            for node in nodes
            if node.reusable and (node.name in again or _stopped(before[node.name]))
        }
        for node in nodes:
            step = again.get(node.name) or before[node.name]
            outdated = node.always and node.upstream & redone
            if not node.reusable or outdated or _stopped(step):
                again[node.name] = afresh(node)
    ordered = sorted(nodes, key=lambda node: node.position)
    ctx.set(steps=[again.get(node.name) or before[node.name] for node in ordered])
    return bool(again)


def advance(ctx: ReconcileContext, nodes: Sequence[Node], may_start: bool) -> bool:
    """Follow and start steps. Returns whether all have ended."""
    steps = {step.name: step for step in ctx.status.steps}
    active: list[Active] = []
    untouched = ctx.status.attempt == 1 and all(step.run is None for step in steps.values())
    for node in nodes:
        step = steps[node.name]
        if step.phase == Phase.SUCCEEDED and step.settings != node.settings:
            step = _pass_on_edit(ctx, node, step)
        if step.phase not in _ENDED and step.run is None:
            step = _decide_start(ctx, node, step, steps, may_start, untouched)
        if step.phase not in _ENDED and step.run:
            status = _keep(ctx, node, step, steps, new=steps[node.name].run is None)
            step = _record(ctx, node, accounts.follow_step(ctx, step), status)
            if step.phase not in _ENDED:
                active.append(Active(f"Step {node.name}", status))
        if steps[node.name].best_trial not in (None, step.best_trial):
            steps |= _after_a_new_best(ctx, node, nodes, steps)
        steps[node.name] = step
    ctx.set(steps=list(steps.values()))
    if all(step.phase in _ENDED for step in steps.values()):
        return True
    done = sum(step.phase == Phase.SUCCEEDED for step in steps.values())
    failed = [step.name for step in steps.values() if step.phase == Phase.FAILED]
    tally = f"{done} of {len(steps)} steps have succeeded" + (
        f"; {', '.join(failed)} failed." if failed else "."
    )
    child_runs.show_progress(ctx, active, tally, begun=bool(done or failed))
    return False


def _after_a_new_best(
    ctx: ReconcileContext, sweep: Node, nodes: Sequence[Node], steps: dict[str, StepStatus]
) -> dict[str, StepStatus]:
    """A sweep that went on has a new best trial, so what follows it runs again."""
    return {
        node.name: StepStatus(
            name=node.name,
            phase=Phase.PENDING,
            hash=steps[node.name].hash,
            search=node.search,
            execution=ctx.status.attempt,
        )
        for node in nodes
        if sweep.name in node.upstream
    }


def _pass_on_edit(ctx: ReconcileContext, node: Node, step: StepStatus) -> StepStatus:
    """New gates or a new registration are the child's to judge. A child that is gone stays done."""
    if step.run and find(ctx, step.run):
        return step.replace(phase=Phase.RUNNING)
    ctx.require_live_read()
    return step.replace(settings=node.settings)


def _decide_start(
    ctx: ReconcileContext,
    node: Node,
    step: StepStatus,
    steps: dict[str, StepStatus],
    may_start: bool,
    untouched: bool,
) -> StepStatus:
    name, stopping = child_name(ctx.run.name, ctx.first_uid, node.name), notes(ctx).stopping
    # All of them, because a set-up step can run again behind one that is reused.
    earlier = [other for other in steps.values() if other.name in node.upstream]
    if all(other.phase in _ENDED for other in earlier):
        bad = next(
            (other for other in earlier if other.name in node.needs and other.phase != Phase.SUCCEEDED), None
        )
        needed = {each["step"] for each in node.spec.get("inputs", []) if "step" in each}
        missing = next((other for other in earlier if other.name in needed and not other.output_uri), None)
        failed_source = next(
            (steps[each] for each in node.takes if steps[each].phase != Phase.SUCCEEDED), None
        )
        if stopping and (untouched or not node.always):
            return step.replace(phase=SKIPPED, message="The pipeline was stopped first.")
        if (
            blocker := (missing if missing and missing.phase != Phase.SUCCEEDED else failed_source)
            if node.always
            else bad
        ):
            return step.replace(phase=SKIPPED, message=f"Step {blocker.name} did not succeed.")
        if message := (
            f"Step {missing.name} kept no output to take as an input. Set storage.uri, and change rerun."
            if missing
            else step_parameters.why_not_given(node, steps)
        ):
            return step.replace(
                phase=Phase.FAILED, reason=Reason.INPUT_FAILED, message=message, remedy=node.remedy
            )
        if may_start and (stopping or not ctx.policy.suspend):
            return step.replace(run=name)
    # What is left of the step as it was before an edit must not start while this one waits its turn.
    child_runs.hold(ctx, name, "suspend")
    return step


def _keep(
    ctx: ReconcileContext, node: Node, step: StepStatus, steps: dict[str, StepStatus], new: bool
) -> Status:
    token = f"{step.hash}-{step.execution}"
    piped = [each for each in node.spec.get("inputs", []) if "step" in each]
    uris = {each["name"]: steps[each["step"]].output_uri or "" for each in piped}
    found = find(ctx, step.run or "")
    given = {"parameters": step_parameters.given(node, steps)} if node.takes else {}
    if found and found.raw_spec.get("rerun") == token:
        # A `reuse: Never` step has a new output each time, which alone must not make this a new revision.
        uris |= {
            each["name"]: each["uri"] for each in found.raw_spec.get("inputs", []) if each["name"] in uris
        }
        given = {name: found.raw_spec.get(name, {}) for name in given}
    spec: Obj = with_inputs(node.spec, uris) | given | {"rerun": token}
    return child_runs.keep(ctx, node.name, (names.LABEL_STEP, node.name), spec, not node.always, new)


def _record(ctx: ReconcileContext, node: Node, step: StepStatus, status: Status) -> StepStatus:
    judged = ctx.policy.gates or ctx.policy.register_
    if status.finished and judged and not child_runs.settled(status) and not notes(ctx).stopping:
        return step.replace(phase=Phase.RUNNING, reason=Reason.COLLECTING_RESULTS)
    step = step.replace(phase=status.phase, reason=status.reason, settings=node.settings, always=node.always)
    if not status.finished:
        return step
    step = accounts.add_step(ctx, step, status)
    if status.phase == Phase.FAILED:
        return step.replace(remedy=node.remedy, message=one_line(status.message or "", 600))
    output = status.output.uri if status.output else None
    step = step.replace(summary=status.summary, output_uri=output, message=None)
    return step_parameters.handed_on(node, step, status)


def result_step(ctx: ReconcileContext, nodes: Sequence[Node]) -> StepStatus | None:
    """The step that stands for the pipeline: that of `register.step`, or else the last proper one."""
    steps = {step.name: step for step in ctx.status.steps}
    named = ctx.policy.register_.step if ctx.policy.register_ else None
    last = steps.get(named or "") or steps[result_nodes(nodes)[-1].name]
    return last if last.phase == Phase.SUCCEEDED else None


def gather(ctx: ReconcileContext, nodes: Sequence[Node]) -> tuple[dict[str, str], StepStatus | None]:
    """Take the steps' results into the status. Returns their metrics, later steps' first, and the first failure."""
    steps = {step.name: step for step in ctx.status.steps}
    metrics = dict(ctx.status.tracking.metrics) if ctx.status.tracking else {}
    for step in (steps[node.name] for node in nodes):
        if step.run and find(ctx, step.run) is None:
            ctx.require_live_read()
        ctx.set(summary=step.summary or ctx.status.summary)
        if step.phase == Phase.SUCCEEDED and (status := child_status(ctx, step.run)):
            metrics |= status.tracking.metrics if status.tracking else {}
            if status.model and not ctx.policy.register_:
                ctx.set(model=status.model)
    if (last := result_step(ctx, nodes)) and last.output_uri:
        status = child_status(ctx, last.run)
        kept = ctx.status.output if ctx.status.output and ctx.status.output.uri == last.output_uri else None
        ctx.set(output=status.output if status else kept or Output(uri=last.output_uri))
    failed = next((steps[node.name] for node in nodes if steps[node.name].phase == Phase.FAILED), None)
    found = find(ctx, failed.run) if failed and failed.run else None
    ctx.set(failure=found.status.failure if found else None)
    return metrics, failed
