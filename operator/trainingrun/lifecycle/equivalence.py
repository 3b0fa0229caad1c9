"""An edit that only writes a default out, or leaves one out, is no edit.

The stored hashes are of the spec as it was written, and cannot change. So the status also keeps hashes that
no spelling affects. A status of the first release has none, and is compared with the spec's other spellings.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from trainingrun.api.base import Obj
from trainingrun.api.defaults import with_defaults
from trainingrun.api.hashes import (
    RUNTIME,
    STEP_FIELDS,
    TRAINED,
    digest,
    search_hash,
    spec_hashes,
    taking_hash,
)
from trainingrun.api.merge import tidy
from trainingrun.api.spec import Spec
from trainingrun.api.spellings import shortest, spellings
from trainingrun.api.status import Canonical, Status, StepStatus
from trainingrun.expand.children import Node, step_hash, step_specs
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.observed.run import Run

_WHAT = TRAINED | {*STEP_FIELDS, "steps", "sweep"}
_HOW = RUNTIME | {"steps"}


def _trained(raw: Obj) -> str:
    own = {key: value for key, value in raw.items() if key != "steps"}
    specs = [shortest(each) for each in step_specs(raw)]
    places = [
        [
            step["name"],
            sorted(step.get("after", [])),
            step.get("when") == "Always",
            step.get("reuse") == "Never",
            *filter(None, [search_hash(spec), taking_hash(step)]),
        ]
        for step, spec in zip(raw.get("steps", []), specs, strict=True)
    ]
    return digest([places, [spec_hashes(each).spec_hash for each in (shortest(own), *specs)]])


def _runtime(raw: Obj, run: Run) -> str:
    """With the defaults themselves: once they have changed, writing one out is how to ask for its new value."""
    assert isinstance(run.defaults, Sequence)
    own = {key: value for key, value in raw.items() if key != "steps"}
    specs = [shortest(with_defaults(each, run.defaults, run.child)) for each in (own, *step_specs(raw))]
    # The keys, because `gpu: {}` asks for one.
    hashes = [[spec_hashes(each).runtime_hash, sorted(each.keys() & RUNTIME)] for each in specs]
    return digest([hashes, run.defaults])


def canonical_hash(run: Run) -> str | None:
    """Of what it trains. None while the spec is invalid."""
    return _trained(tidy(run.raw_spec)) if isinstance(run.spec, Spec) else None


def _was_written_otherwise(
    raw: Obj, fields: Collection[str], stored: str | None, canonical: Callable[[Obj], str]
) -> bool:
    # A step's `nodes: 1` looks like a default, and is none if the pipeline has 2.
    found = (each for each in spellings(raw, fields) if stored in spec_hashes(each))
    return (earlier := next(found, None)) is not None and canonical(earlier) == canonical(raw)


def same_revision(run: Run, status: Status) -> bool:
    if status.trains(run.hashes.spec_hash):
        return True
    if status.spec_hash is None or not isinstance(run.spec, Spec):
        return False
    if status.canonical and status.canonical.trained:
        return status.canonical.trained == canonical_hash(run)
    edited = status.observed_generation != run.generation
    return edited and _was_written_otherwise(tidy(run.raw_spec), _WHAT, status.spec_hash, _trained)


def _same_runtime(ctx: ReconcileContext) -> bool:
    run, status, raw = ctx.run, ctx.status, tidy(ctx.run.raw_spec)
    if status.canonical and status.canonical.runtime:
        return status.canonical.runtime == _runtime(raw, run)
    return ctx.edited and _was_written_otherwise(
        raw, _HOW, status.runtime_hash, lambda each: _runtime(each, run)
    )


def accept_equivalent_spec(ctx: ReconcileContext) -> None:
    """Before any rule asks whether the spec has changed."""
    run = ctx.run
    if ctx.new_revision and same_revision(run, ctx.status):
        known = ctx.status.canonical or Canonical()
        ctx.set(canonical=known.replace(trained=canonical_hash(run), spec_hash=run.hashes.spec_hash))
    if ctx.new_runtime and ctx.status.runtime_hash and ctx.spec and _same_runtime(ctx):
        ctx.set(runtime_hash=run.hashes.runtime_hash)


def keep_canonical_hashes(ctx: ReconcileContext) -> None:
    """Only when a revision or an attempt begins, so that they cost no write."""
    run, before, after = ctx.run, ctx.initial, ctx.status
    known = after.canonical or Canonical()
    if (after.revision, after.spec_hash) != (before.revision, before.spec_hash):
        known = Canonical(trained=None if ctx.new_revision else canonical_hash(run))
    elif (after.attempt, after.runtime_hash) == (before.attempt, before.runtime_hash):
        return
    runtime = _runtime(tidy(run.raw_spec), run) if ctx.spec and not ctx.new_runtime else None
    ctx.set(canonical=known.replace(runtime=runtime))


def with_step_hashes(nodes: Sequence[Node], steps: Sequence[StepStatus], revised: bool) -> list[Node]:
    """A step that trains what it did before keeps the hash that it has, however it is written now."""
    stored = {step.name: step for step in steps}
    hashes: dict[str, str] = {}
    for node in nodes:
        step, earlier = stored.get(node.name), [hashes[name] for name in node.after]
        if step and not revised:
            hashes[node.name] = step.hash
            continue
        hashes[node.name] = step_hash(shortest(node.spec), earlier, node.taking)
        if step and hashes[node.name] not in (known := {step.hash, *step.interrupted}):
            others = (
                step_hash(each, earlier, node.taking) for each in spellings(node.spec, TRAINED, len(nodes))
            )
            hashes[node.name] = next((each for each in others if each in known), hashes[node.name])
    return [replace(node, hash=hashes[node.name]) for node in nodes]
