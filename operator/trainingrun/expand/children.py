"""The child TrainingRuns of a pipeline or a sweep.

Their specs are made from the parent's raw JSON, so no default is ever written into one.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.defaults import NEVER_INHERITED, apply_defaults
from trainingrun.api.errors import Path, refuse
from trainingrun.api.hashes import STEP_FIELDS, digest, search_hash, spec_hashes, taking_hash
from trainingrun.api.spec import Spec
from trainingrun.api.spellings import shortest
from trainingrun.expand import code_files
from trainingrun.expand.attempt import run_label

_PARENTS_OWN = ("steps", "stepReruns", "sweep", "suspend", "cancel")
_STEPS_OWN = (*STEP_FIELDS, "codeFiles", "parametersFrom")
_CODE_SOURCES = ("uri", "git", "configMapName", "files")


@dataclass(frozen=True)
class Node:
    """One step, with what it inherits."""

    name: str
    position: int
    after: tuple[str, ...]
    # Every step upstream, and those of them that must succeed: all but what lies behind an `Always` step.
    upstream: frozenset[str]
    needs: frozenset[str]
    always: bool
    reusable: bool
    # Its inputs still name steps.
    spec: Obj
    # Of what it trains, and what every step before it trains.
    hash: str
    # Of everything else in its spec.
    settings: str
    # Of the part of that which can mend a failure.
    remedy: str
    # The steps of `parametersFrom`, the parameters that they do not replace, and a hash of both.
    takes: tuple[str, ...] = ()
    own_parameters: frozenset[str] = frozenset()
    taking: str | None = None
    # For a sweep, of what decides how far it goes and which trial wins.
    search: str | None = None


def graph(spec: Spec, raw: Obj) -> list[Node]:
    """The steps, each after those that it depends on. `raw` has been through `tidy`."""
    positions = {step.name: position for position, step in enumerate(spec.steps)}
    after: dict[str, tuple[str, ...]] = {}
    for position, step in enumerate(spec.steps):
        named: list[tuple[Path, str]] = [(("after", n), name) for n, name in enumerate(step.after)]
        named += [(("inputs", n, "step"), i.step) for n, i in enumerate(step.inputs) if i.step]
        named += [(("parametersFrom", n, "step"), each.step) for n, each in enumerate(step.parameters_from)]
        for path, name in named:
            if name not in positions:
                raise refuse(
                    ("steps", position, *path),
                    f"there is no step {name!r}; use one of {', '.join(positions)}",
                )
        after[step.name] = tuple(sorted({name for _, name in named}))
    try:
        order = list(TopologicalSorter(after).static_order())
    except CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise refuse(
            ("steps",), f"the steps form a cycle, {cycle}; remove one of these dependencies"
        ) from None
    nodes: dict[str, Node] = {}
    specs = step_specs(raw)
    for name in order:
        step, own = spec.steps[positions[name]], specs[positions[name]]
        taking = taking_hash(raw["steps"][positions[name]])
        nodes[name] = Node(
            name=name,
            position=positions[name],
            after=after[name],
            upstream=frozenset(after[name]).union(*(nodes[each].upstream for each in after[name])),
            needs=frozenset(after[name]).union(
                *(nodes[each].needs for each in after[name] if not nodes[each].always)
            ),
            always=step.when == "Always",
            reusable=step.reuse == "IfUnchanged",
            spec=own,
            hash=step_hash(own, [nodes[earlier].hash for earlier in after[name]], taking),
            settings=digest(own, 8),
            remedy=remedy_hash(own, spec_hashes(own).runtime_hash),
            takes=tuple(each.step for each in step.parameters_from),
            own_parameters=frozenset(step.parameters),
            taking=taking,
            search=search_hash(shortest({"sweep": own["sweep"]})) if step.sweep else None,
        )
    return list(nodes.values())


def step_hash(spec: Obj, earlier: Sequence[str], taking: str | None = None) -> str:
    return digest([spec_hashes(spec).spec_hash, [*earlier, taking] if taking else earlier], 10)


def remedy_hash(spec: Obj, runtime_hash: str | None) -> str:
    return digest([runtime_hash, spec.get("gates"), spec.get("register")], 8)


def step_specs(raw: Obj) -> list[Obj]:
    """Each step with what it inherits, in the order in which they are written."""
    specs = []
    for step in raw.get("steps", []):
        spec = code_files.narrowed(inherit(raw, step), step.get("codeFiles", ()))
        if (again := raw.get("stepReruns", {}).get(step["name"])) is not None:
            spec = spec | {"rerun": digest([spec.get("rerun"), again])}
        specs.append(spec)
    return specs


def result_nodes(nodes: Sequence[Node]) -> list[Node]:
    """The steps that are no set-up or tear-down, as they are written. The last stands for the pipeline."""
    proper = [node for node in nodes if node.reusable and not node.always] or nodes
    return sorted(proper, key=lambda node: node.position)


def inherit(parent: Obj, step: Obj) -> Obj:
    own = {key: value for key, value in step.items() if key not in _STEPS_OWN}
    withheld = {*_PARENTS_OWN, *NEVER_INHERITED, "inputs", *(own.keys() & {"gpu"})}
    if "command" in own:
        withheld.add("args")
    base = {key: value for key, value in parent.items() if key not in withheld}
    if "code" in base and own.get("code", {}).keys() & set(_CODE_SOURCES):
        other = set(_CODE_SOURCES) - own["code"].keys()
        base["code"] = {key: value for key, value in base["code"].items() if key not in other}
    if own.get("credentials"):
        secrets = {each["secretName"] for each in own["credentials"]}
        own["credentials"] = [
            *(each for each in base.get("credentials", []) if each["secretName"] not in secrets),
            *own["credentials"],
        ]
    return apply_defaults(own, [base])


def with_inputs(spec: Obj, uris: Mapping[str, str]) -> Obj:
    """The spec with the address of each input that `uris` has, by the input's name."""
    inputs = [
        {key: value for key, value in each.items() if key not in ("step", "run")}
        | {"uri": uris[each["name"]]}
        if each["name"] in uris
        else each
        for each in spec.get("inputs", [])
    ]
    return spec | {"inputs": inputs} if inputs else spec


def trial_spec(spec: Spec, raw: Obj, values: Obj) -> Obj:
    assert spec.sweep is not None
    own = {key: value for key, value in raw.items() if key not in (*_PARENTS_OWN, *NEVER_INHERITED)}
    # The parent judges a trial by what the trial's status keeps.
    needed = [spec.sweep.objective.metric, *spec.judged_metrics, *spec.tracking.metrics]
    return own | {
        "parameters": own.get("parameters", {}) | values,
        "tracking": own.get("tracking", {}) | {"metrics": list(dict.fromkeys(needed))[:20]},
    }


def child_name(parent: str, uid: str, part: str) -> str:
    """Short enough for a label. The hash keeps it clear of users' own runs and of other parents' children."""
    return (
        f"{re.sub('[^a-z0-9]+', '-', parent)[: 56 - len(part)].rstrip('-')}-{part}-{digest([uid, part], 5)}"
    )


def child(namespace: str, parent: str, uid: str, part: str, label: tuple[str, str], spec: Obj) -> Obj:
    """None of the parent's labels or annotations: a GitOps tool would take the child for its own, and prune it."""
    labels = {names.LABEL_PARENT: run_label(parent), names.LABEL_PARENT_UID: uid, label[0]: label[1]}
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.KIND,
        "metadata": {"name": child_name(parent, uid, part), "namespace": namespace, "labels": labels},
        "spec": spec,
    }
