"""The engines, and the questions that are asked of all of them."""

from collections.abc import Container

from trainingrun.api.base import Obj
from trainingrun.api.spec import Framework, Spec
from trainingrun.engines.indexed_job import IndexedJob
from trainingrun.engines.protocol import Engine, JobKind
from trainingrun.engines.trainer import KubeflowTrainer
from trainingrun.engines.training_operator import TrainingOperator
from trainingrun.expand.attempt import Attempt
from trainingrun.expand.pod import inline, python_site
from trainingrun.expand.validation.fields import check

# In order of preference. One that follows a built-in engine is only ever chosen by name.
ENGINES: tuple[Engine, ...] = (TrainingOperator(), IndexedJob(), KubeflowTrainer())


def named(name: str) -> Engine:
    return {engine.name: engine for engine in ENGINES}[name]


def for_kind(kind: str) -> Engine:
    """The engine that makes such jobs. A status from a later release can name a kind that none makes."""
    makers = (engine for engine in ENGINES for each in engine.kinds.values() if each.name == kind)
    return next(makers, ENGINES[0])


def is_installed(engine: Engine, framework: Framework, served: Container[str]) -> bool:
    """`served` holds the names of the job kinds whose CRDs the cluster has."""
    return engine.built_in or engine.kinds[framework].name in served


def choose(spec: Spec, served: Container[str] | None = None) -> Engine:
    """The engine that the spec names, or else the first that is installed. With no cluster, all count as that."""
    if spec.engine:
        return named(spec.engine)
    return next(each for each in ENGINES if served is None or is_installed(each, spec.framework, served))


def by_name_only() -> tuple[Engine, ...]:
    return ENGINES[[engine.built_in for engine in ENGINES].index(True) + 1 :]


def one_job_engines() -> str:
    return " or ".join(engine.name for engine in ENGINES if not engine.quirks.may_use_several_jobs)


def alternative(engine: Engine) -> str:
    """The end of a sentence of advice, which offers an engine that needs no installing."""
    fallback = next(each for each in ENGINES if each.built_in)
    return "" if engine.built_in else f", or set engine: {fallback.name}"


def kinds_of(engine: Engine) -> list[JobKind]:
    return list(dict.fromkeys(engine.kinds.values()))


def job_kinds() -> list[JobKind]:
    return [kind for engine in ENGINES for kind in kinds_of(engine)]


def prerequisites() -> dict[JobKind, Engine]:
    return {engine.prerequisite: engine for engine in ENGINES if engine.prerequisite}


def is_job_kind(kind: str) -> bool:
    return any(each.name == kind for engine in ENGINES for each in engine.kinds.values())


def trainer_containers() -> list[str]:
    """The names that a pod's main container can have."""
    return [name for engine in ENGINES for name in engine.trainer_containers]


def pod_index(metadata: Obj) -> str | None:
    """Last engine first, because one can build on another's jobs."""
    return next(filter(None, (engine.pod_index(metadata) for engine in reversed(ENGINES))), None)


def expand(attempt: Attempt) -> list[Obj]:
    """All of an attempt's objects, the job first. Raises InvalidSpec."""
    check(attempt.spec)
    objects = named(attempt.engine).render(attempt)
    return objects + inline.config_maps(attempt) + python_site.config_maps(attempt)
