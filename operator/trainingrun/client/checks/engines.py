"""Which engines a cluster has, and which of them a run would use."""

from trainingrun.api.base import Obj
from trainingrun.client.checks.projects import Projects
from trainingrun.client.checks.result import CheckResult
from trainingrun.client.cluster import Connection
from trainingrun.engines import registry
from trainingrun.engines.protocol import Engine
from trainingrun.engines.versions import PROJECTS


def check_engines(cluster: Connection, projects: Projects, settings: Obj) -> CheckResult:
    built_in = next(engine.name for engine in registry.ENGINES if engine.built_in)

    def missing(engine: str) -> list[str]:
        return [each.name for each in PROJECTS if each.engine == engine and not projects.served_version(each)]

    if (asked := settings.get("engine")) and (absent := missing(asked)):
        return CheckResult(
            "fail",
            f"engine: {asked} needs {absent[0]}, which is not installed. Install it, or use engine: {built_in}",
        )
    by_name = registry.by_name_only()
    extras = "".join(
        f". Runs may also name engine: {each.name}" for each in by_name if not missing(each.name)
    )
    usual = [engine for engine in registry.ENGINES if not engine.built_in and engine not in by_name]
    if found := sorted(kind for engine in usual for kind in _served(cluster, engine)):
        return CheckResult("ok", f"Kubeflow's CRDs ({', '.join(found)}), and the {built_in} engine{extras}")
    return CheckResult("ok", f"the {built_in} engine; Kubeflow is not installed, and is not needed{extras}")


def chosen_engine(cluster: Connection, settings: Obj) -> Engine | None:
    """None if the settings name one that is not installed."""
    framework, asked = settings.get("framework", "PyTorch"), settings.get("engine")
    for engine in [registry.named(asked)] if asked else registry.ENGINES:
        if engine.built_in or registry.is_installed(engine, framework, _served(cluster, engine)):
            return engine
    return None


def _served(cluster: Connection, engine: Engine) -> list[str]:
    kinds = registry.kinds_of(engine)
    served = {
        (version, resource["kind"])
        for version in {kind.api_version for kind in kinds}
        for resource in (cluster.find(f"/apis/{version}") or {}).get("resources", [])
    }
    return [kind.name for kind in kinds if (kind.api_version, kind.name) in served]
