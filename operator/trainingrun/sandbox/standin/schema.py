"""Building blocks for minimal CRDs, which keep every field and check only the few that they name."""

from trainingrun.sandbox.kube import Object


def open_object(**properties: Object) -> Object:
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return schema | ({"properties": properties} if properties else {})


def minimal_crd(api_version: str, kind: str, spec: Object, scope: str = "Namespaced") -> Object:
    group, name = api_version.split("/")
    plural = f"{kind.lower()}s"
    version = {
        "name": name,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {
            "openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": open_object()}}
        },
        "additionalPrinterColumns": [
            {"name": "State", "type": "string", "jsonPath": ".status.conditions[-1:].type"},
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural, "singular": kind.lower()},
            "versions": [version],
        },
    }
