"""The objects that a manifest would make, with no cluster to ask.

`render` is public under this name, which makes this the only module of `expand` that imports `engines`.
"""

from trainingrun.api.base import Obj
from trainingrun.api.errors import FieldError, InvalidSpec, parse
from trainingrun.api.hashes import spec_hashes
from trainingrun.api.merge import tidy
from trainingrun.api.spec import Spec
from trainingrun.engines import registry
from trainingrun.expand import code_files
from trainingrun.expand.attempt import Attempt, OperatorConfig, output_uri
from trainingrun.expand.children import graph, step_specs
from trainingrun.expand.validation import composite
from trainingrun.expand.validation.validator import Candidate, ClusterFacts, validate
from trainingrun.expand.warnings import about, registration, sweeps

_NO_UID = "00000000-0000-0000-0000-000000000000"


def first_attempt(document: Obj, config: OperatorConfig | None = None, engine: str | None = None) -> Attempt:
    if document.get("spec") is None:
        raise InvalidSpec([FieldError(("spec",), "is required; add it")])
    raw = tidy(document["spec"])
    spec = parse(Spec, raw)
    metadata = document.get("metadata") or {}
    name = metadata.get("name") or f"{metadata.get('generateName') or 'run-'}xxxxx"
    namespace, uid = metadata.get("namespace") or "default", metadata.get("uid") or _NO_UID
    return Attempt(
        namespace=namespace,
        name=name,
        uid=uid,
        revision=1,
        number=1,
        spec=spec,
        engine=spec.engine or engine or registry.choose(spec).name,
        config=config or OperatorConfig(),
        spec_hash=spec_hashes(raw).spec_hash,
        output_uri=output_uri(spec, namespace, name, uid, 1),
        input_uris={each.name: f"s3://output-of/{each.run}/" for each in spec.inputs if each.run},
    )


def render(document: Obj, config: OperatorConfig | None = None, *, defaults_known: bool = False) -> list[Obj]:
    """A job with what it needs, or the children of a pipeline or a sweep. Raises InvalidSpec.

    With `defaults_known`, the document already holds all of the cluster's defaults, so what it lacks is an error.
    """
    attempt = first_attempt(document, config)
    raw = tidy(document["spec"])
    cluster = ClusterFacts(
        config=attempt.config,
        choose_engine=lambda spec: registry.choose(spec).name,
        render=registry.expand,
        defaults=() if defaults_known else None,
    )
    validate(Candidate(attempt.namespace, attempt.name, attempt.uid, raw, attempt.spec), cluster)
    if attempt.spec.composite:
        objects = list(composite.preview(attempt.spec, raw, attempt.namespace, attempt.name, attempt.uid))
    else:
        objects = registry.expand(attempt)
    if not (document.get("metadata") or {}).get("namespace"):
        for each in objects:
            del each["metadata"]["namespace"]
    return objects


def warnings(
    document: Obj, config: OperatorConfig | None = None, engine: str | None = None, stored: bool = False
) -> list[FieldError]:
    """For a document that renders, with its defaults applied. `validate` asks here, and the operator with `stored`."""
    attempt = first_attempt(document, config, engine)
    if not attempt.spec.composite:
        return list(about(attempt, registry.named(attempt.engine).warnings(attempt)))
    raw = tidy(document["spec"])
    found = list(registration.warnings(attempt.spec))
    if attempt.spec.sweep:
        found += sweeps.warnings(attempt.spec.sweep)
    if attempt.spec.steps:
        found += registration.of_pipeline(attempt.spec, graph(attempt.spec, raw))
        found += code_files.warnings(raw["steps"], step_specs(raw), stored)
    found += composite.errors_in_children(
        attempt.spec, raw, lambda spec: warnings(document | {"spec": spec}, config, engine)
    )
    if attempt.spec.steps and attempt.spec.inputs:
        found.append(
            FieldError(("spec", "inputs"), "no step inherits inputs; move them to the steps that need them")
        )
    return list(dict.fromkeys(found))
