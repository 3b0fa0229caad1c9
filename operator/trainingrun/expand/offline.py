"""The objects that a manifest would make, with no cluster to ask."""

from trainingrun.api.base import Obj
from trainingrun.api.faults import Fault, InvalidSpec, parse
from trainingrun.api.hashes import spec_hashes
from trainingrun.api.merge import tidy
from trainingrun.api.spec import Spec
from trainingrun.expand import checks
from trainingrun.expand.attempt import Attempt, Site, output_uri
from trainingrun.expand.engines import expand

_NO_UID = "00000000-0000-0000-0000-000000000000"


def first_attempt(document: Obj, site: Site | None = None) -> Attempt:
    if document.get("spec") is None:
        raise InvalidSpec([Fault(("spec",), "is required; add it")])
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
        engine=spec.engine or "TrainingOperator",
        site=site or Site(),
        spec_hash=spec_hashes(raw)[0],
        output_uri=output_uri(spec, namespace, name, uid, 1),
        input_uris={each.name: f"s3://output-of/{each.run}/" for each in spec.inputs if each.run},
    )


def render(document: Obj, site: Site | None = None) -> list[Obj]:
    """Raises InvalidSpec."""
    objects = expand(first_attempt(document, site))
    if not (document.get("metadata") or {}).get("namespace"):
        for each in objects:
            del each["metadata"]["namespace"]
    return objects


def warnings(document: Obj, site: Site | None = None) -> list[Fault]:
    """For a document that renders."""
    return list(checks.warnings(first_attempt(document, site)))
