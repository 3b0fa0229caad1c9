"""Checking a pipeline or a sweep as a whole, by expanding each child as it would run."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.errors import FieldError, InvalidSpec, refuse
from trainingrun.api.spec import Spec
from trainingrun.expand import code_files
from trainingrun.expand.children import Node, child, graph, inherit, trial_spec, with_inputs
from trainingrun.expand.trials import foreseeable


def _placeholders(node: Node, pipeline: Spec) -> Obj:
    steps = {each["name"]: each["step"] for each in node.spec.get("inputs", []) if "step" in each}
    spec = with_inputs(node.spec, {name: f"s3://output-of/{step}/" for name, step in steps.items()})
    swept = [(step.name, step.sweep) for name in node.takes for step in pipeline.steps if step.name == name]
    taken = {
        each.name: f"best-of-{name}"
        for name, sweep in swept
        for each in (sweep.parameters if sweep else ())
        if each.name not in node.own_parameters
    }
    return spec | {"parameters": spec.get("parameters", {}) | taken} if taken else spec


def errors_in_children(spec: Spec, raw: Obj, judge: Callable[[Obj], list[FieldError]]) -> list[FieldError]:
    """What `judge` finds in the children's specs, at the place in the parent where it was written."""
    if spec.sweep:
        return judge(trial_spec(spec, raw, foreseeable(spec.sweep, 1)[0]))
    return [
        _in_parent(error, node, raw)
        for node in graph(spec, raw)
        for error in judge(_placeholders(node, spec))
    ]


def _in_parent(error: FieldError, node: Node, raw: Obj) -> FieldError:
    field = error.path[1] if len(error.path) > 1 else None
    if error.path[:1] != ("spec",) or (field in raw and field not in raw["steps"][node.position]):
        return error
    return replace(error, path=("spec", "steps", node.position, *error.path[1:]))


def check(spec: Spec, raw: Obj, judge: Callable[[Obj], list[FieldError]]) -> None:
    if spec.checkpoint.restore:
        instead = "set it on the step that is to resume" if spec.steps else "remove it"
        raise refuse(
            ("checkpoint", "restore"), f"names one run's checkpoint, and each child has its own; {instead}"
        )
    if spec.sweep and spec.sweep.early_stopping and spec.cluster_name:
        raise refuse(
            ("sweep", "earlyStopping"),
            "cannot follow trials on another cluster; remove it, or apply the sweep on that cluster",
        )
    for position, step in enumerate(raw.get("steps", [])):
        if step.get("codeFiles") and (files := inherit(raw, step).get("code", {}).get("files")):
            code_files.check(files, step["codeFiles"], position)
    if found := errors_in_children(spec, raw, judge):
        raise InvalidSpec(found)


def preview(spec: Spec, raw: Obj, namespace: str, name: str, uid: str) -> Iterator[Obj]:
    """The children that no result decides, with stand-ins for the outputs that do not exist yet."""
    if spec.sweep:
        for index, values in enumerate(foreseeable(spec.sweep)):
            label = names.LABEL_TRIAL, str(index)
            yield child(namespace, name, uid, f"1-{index}", label, trial_spec(spec, raw, values))
    for node in graph(spec, raw) if spec.steps else ():
        yield child(namespace, name, uid, node.name, (names.LABEL_STEP, node.name), _placeholders(node, spec))
