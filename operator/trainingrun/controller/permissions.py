"""Everything the operator may do. The sandbox grants these rules, and so does the chart."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from trainingrun.api.names import GROUP, PLURAL, SCHEDULE_PLURAL
from trainingrun.engines import registry
from trainingrun.engines.protocol import Engine


def _rule(group: str, resources: str, verbs: str) -> dict[str, Any]:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def _job_rules(engine: Engine) -> Iterator[dict[str, Any]]:
    for group, kinds in groupby(registry.kinds_of(engine), key=lambda kind: kind.group):
        yield _rule(group, " ".join(kind.plural for kind in kinds), " ".join(engine.verbs))
    if needed := engine.prerequisite:
        yield _rule(needed.group, needed.plural, "list watch create delete")
    for kind in engine.also_creates:
        yield _rule(kind.group, kind.plural, "create")


_JOB_CRDS = [
    f"{kind.plural}.{kind.group}"
    for engine in registry.ENGINES
    if not engine.built_in
    for kind in (*registry.kinds_of(engine), engine.prerequisite)
    if kind
]

# In each watched namespace.
NAMESPACED_RULES = [
    _rule(GROUP, PLURAL, "get list watch create patch delete"),
    _rule(GROUP, f"{PLURAL}/status {PLURAL}/finalizers", "update"),
    _rule(GROUP, SCHEDULE_PLURAL, "get list watch"),
    _rule(GROUP, f"{SCHEDULE_PLURAL}/status", "update"),
    *(rule for engine in registry.ENGINES for rule in _job_rules(engine)),
    _rule("kueue.x-k8s.io", "workloads", "list watch"),
    _rule("", "resourcequotas", "list watch"),
    _rule("", "pods", "get list watch patch delete"),
    _rule("", "pods/log", "get"),
    _rule("", "services", "create"),
    _rule("", "configmaps", "list watch create"),
    _rule("", "secrets", "get"),
    _rule("", "events", "list watch create"),
]

# Always cluster-wide: naming the cluster in MLflow tags, and noticing that a CRD is installed.
CLUSTER_RULES = [
    _rule("", "namespaces", "get") | {"resourceNames": ["kube-system"]},
    _rule("apiextensions.k8s.io", "customresourcedefinitions", "watch")
    | {"resourceNames": [*_JOB_CRDS, "workloads.kueue.x-k8s.io", f"{SCHEDULE_PLURAL}.{GROUP}"]},
]

# In the operator's own namespace.
LEASE_RULES = [_rule("coordination.k8s.io", "leases", "get create update")]
