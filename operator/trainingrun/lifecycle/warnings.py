"""`status.warnings`: what is allowed, but probably not meant. Each is also announced once, as an Event."""

from trainingrun.api.defaults import apply_defaults
from trainingrun.api.errors import FieldError, InvalidSpec
from trainingrun.api.merge import tidy
from trainingrun.api.promotion import NOT_COMPARED
from trainingrun.api.status import FieldWarning, Reason
from trainingrun.engines import registry
from trainingrun.expand import offline
from trainingrun.lifecycle.context import ReconcileContext, one_line
from trainingrun.lifecycle.plan import Event

MAX_WARNINGS = 10
MAX_LENGTH = 500
EVENT_REASON = "FieldWarning"
JUDGED_FIELD = "status.tracking.metrics"
VERSIONS_FIELD = "status.requirements"
# Warnings about these fields come from what happened, so reading the manifest again does not take them back.
_OBSERVED = ("spec.checkpoint", "spec.output", "spec.code.git", VERSIONS_FIELD, JUDGED_FIELD)
_ROOM_FOR_THE_AGENT = 2


def warn(ctx: ReconcileContext, field: str, message: str) -> None:
    warning = FieldWarning(field=one_line(field, 100), message=one_line(message, MAX_LENGTH))
    if warning not in ctx.status.warnings and len(ctx.status.warnings) < MAX_WARNINGS:
        ctx.set(warnings=[*ctx.status.warnings, warning])


def review_manifest(ctx: ReconcileContext) -> None:
    """Only in a reconcile that writes the status anyway, so that warnings never cost a write of their own."""
    before, after = ctx.run.status, ctx.status
    begun = (before.revision, before.attempt) != (after.revision, after.attempt)
    # A live attempt keeps the manifest that was reviewed when it began, and its end adds only the model.
    moved = before.phase != after.phase and (not before.live_here or after.model is not None)
    if not (ctx.edited or begun or moved) or (found := _find(ctx)) is None:
        return
    ctx.set(warnings=[each for each in after.warnings if each.field in _OBSERVED])
    if (model := after.model) and model.reason in NOT_COMPARED:
        warn(ctx, "spec.register.ifBetter", model.message or "")
    for each in found[: MAX_WARNINGS - _ROOM_FOR_THE_AGENT]:
        warn(ctx, each.field, each.message)


def announce_warnings(ctx: ReconcileContext) -> None:
    ctx.events += [
        Event("Warning", EVENT_REASON, f"{each.field}: {each.message}")
        for each in ctx.status.warnings
        if each not in ctx.run.status.warnings
    ]


def _find(ctx: ReconcileContext) -> list[FieldError] | None:
    """None where this is not the place to say: a parent speaks for its children, and another cluster for itself."""
    run, spec = ctx.run, ctx.spec
    if spec is None or isinstance(run.defaults, InvalidSpec) or ctx.status.reason == Reason.INVALID_SPEC:
        return None
    if run.child or ctx.status.remote:
        return None
    document = {"spec": apply_defaults(tidy(run.raw_spec), run.defaults)}
    try:
        engine = registry.choose(spec, ctx.observed.kinds).name
        return offline.warnings(document, ctx.settings.config, engine, stored=True)
    except InvalidSpec:
        return None
