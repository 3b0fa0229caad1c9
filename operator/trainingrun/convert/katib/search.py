"""An Experiment's search space, algorithm, objective and limits as `sweep`."""

import math
from typing import Any

from trainingrun.api.base import Obj, scalar_text
from trainingrun.api.errors import InvalidSpec, Path, parse
from trainingrun.api.sweep import MAX_TRIALS, Sweep
from trainingrun.convert.fields import Fields
from trainingrun.convert.source import SourceJob, as_count, refusal

# For each of Katib's algorithms: our strategy, and how that differs.
_STRATEGIES = {
    "grid": ("Grid", ""),
    "random": ("Random", ""),
    "sobol": ("Random", "which draws its points independently"),
    "hyperband": (
        "Random",
        "with earlyStopping by Halving: trials start at full length, and most are stopped",
    ),
    "tpe": ("Bayesian", ""),
    "multivariate-tpe": ("Bayesian", ""),
    "bayesianoptimization": ("Bayesian", "which is TPE, not a Gaussian process"),
    "cmaes": ("Bayesian", "which is TPE, not CMA-ES"),
}
_AGGREGATES = {"min": "Min", "max": "Max", "latest": "Last"}
_DIRECTIONS = {"minimize": ("Minimize", "Min"), "maximize": ("Maximize", "Max")}
_KATIBS_PARALLELISM = 3
_KATIBS_START_STEP = 4


class _Settings:
    """Katib's list of names and values."""

    def __init__(self, holder: Fields) -> None:
        self.path = holder.at("algorithmSettings")
        self.values = {each.text("name"): each.text("value", "") for each in holder.maps("algorithmSettings")}

    def count(self, name: str) -> int | None:
        return as_count(self.values.pop(name), self.path) if name in self.values else None

    def report(self, job: SourceJob) -> None:
        if self.values:
            job.note(self.path, f"left out {', '.join(self.values)}: a sweep has no such setting")


def read(job: SourceJob, spec: Fields) -> Obj:
    """Its parameters still have Katib's names."""
    algorithm = spec.map("algorithm")
    name, settings = algorithm.text("algorithmName"), _Settings(algorithm)
    if name not in _STRATEGIES:
        raise refusal(
            algorithm.at("algorithmName"), f"a sweep has nothing like {name}. Use {', '.join(_STRATEGIES)}"
        )
    strategy, difference = _STRATEGIES[name]
    if difference:
        job.note(algorithm.at("algorithmName"), f"became the strategy {strategy}, {difference}")
    parameters = [_parameter(job, each) for each in spec.maps("parameters")]
    if not parameters:
        raise refusal(spec.at("parameters"), "is required; add it")
    sweep: Obj = {"strategy": strategy, "parameters": parameters, "objective": _objective(job, spec)}
    sweep["earlyStopping"] = _halving(job, settings, parameters) if name == "hyperband" else None
    if "earlyStopping" in spec:
        sweep["earlyStopping"] = _median(job, spec.map("earlyStopping")) or sweep["earlyStopping"]
    sweep |= _limits(job, spec, sweep) | {"seed": settings.count("random_state")}
    settings.report(job)
    return {key: value for key, value in sweep.items() if value is not None}


def _parameter(job: SourceJob, fields: Fields) -> Obj:
    name, kind, space = fields.text("name"), fields.text("parameterType"), fields.map("feasibleSpace")
    distribution = space.text("distribution", "uniform")
    if kind in ("categorical", "discrete"):
        if not (values := space.items("list")) or any(
            not isinstance(each, str | int | float) for each in values
        ):
            raise refusal(space.at("list"), "must list the values to try")
        return {"name": name, "values": list(map(_as_written, values))}
    if kind not in ("int", "double"):
        raise refusal(fields.at("parameterType"), "must be int, double, discrete or categorical")
    parameter: Obj = {"name": name} | ({"type": "Integer"} if kind == "int" else {})
    for key in ("min", "max", "step"):
        if written := space.text(key, "" if key == "step" else None):
            parameter[key] = _number(written, space.at(key))
    if distribution in ("logUniform", "logNormal"):
        parameter["scale"] = "Log"
    if distribution not in ("uniform", "logUniform"):
        job.note(
            space.at("distribution"),
            "became a uniform one, on the same range and scale: a sweep has no other",
        )
    return parameter


def _as_written(value: Any) -> Any:
    """A number only where the trainer then gets the same text, so that `0.10` and `007` stay as they are."""
    try:
        number = _number(value, ()) if isinstance(value, str) else value
    except InvalidSpec:
        return value
    return number if scalar_text(number) == value else value


def _number(text: str, path: Path) -> int | float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise refusal(path, "must be a number, with a point before its decimals")
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _objective(job: SourceJob, spec: Fields) -> Obj:
    fields = spec.map("objective")
    metric = fields.text("objectiveMetricName")
    if (kind := fields.text("type")) not in _DIRECTIONS:
        raise refusal(fields.at("type"), "must be minimize or maximize")
    direction, aggregate = _DIRECTIONS[kind]
    for each in fields.maps("metricStrategies"):
        name, value = each.text("name"), each.text("value")
        if value not in _AGGREGATES:
            raise refusal(each.at("value"), "must be min, max or latest")
        if name == metric:
            aggregate = _AGGREGATES[value]
    fields.take("additionalMetricNames")  # MLflow keeps every metric
    objective: Obj = {"metric": metric, "direction": direction, "aggregate": aggregate}
    if "goal" in fields:
        objective["goal"] = _number(fields.text("goal"), fields.at("goal"))
    collector = spec.map("metricsCollectorSpec")
    kind = collector.map("collector").text("kind", "StdOut")
    in_file = "fileSystemPath" in collector.map("source")
    job.note(
        collector.path if kind != "StdOut" else fields.at("objectiveMetricName"),
        f"a sweep reads its objective from MLflow, and has no {kind} collector. "
        f"The script must call mlflow.log_metric({metric!r}, value, step=step)"
        + (
            ". The collector's folder is no longer mounted"
            if in_file or kind in ("File", "TensorFlowEvent")
            else ""
        ),
    )
    collector.discard()
    return objective


def _median(job: SourceJob, fields: Fields) -> Obj | None:
    settings = _Settings(fields)
    if (name := fields.text("algorithmName")) != "medianstop":
        job.note(fields.path, f"was left out: a sweep has nothing like {name}. See sweep.earlyStopping")
        return None
    steps = settings.count("start_step") or _KATIBS_START_STEP
    job.note(
        fields.path,
        f"became the rule Median, which compares trials at the same MLflow step, from step {steps} on. "
        "Katib counts reports, so raise minSteps if the script's steps are batches",
    )
    settings.report(job)
    return {"rule": "Median", "minSteps": steps}


def _halving(job: SourceJob, settings: _Settings, parameters: list[Obj]) -> Obj:
    """Hyperband sets one parameter, such as the epochs, to each trial's budget."""
    resource, budget = settings.values.get("resource_name"), settings.values.get("r_l")
    for position, parameter in enumerate(parameters):
        if parameter["name"] == resource and budget:
            parameters[position] = {"name": resource, "values": [_number(budget, settings.path)]}
            job.note(settings.path, f"every trial gets the whole budget, {resource}: {budget}")
            del settings.values["resource_name"], settings.values["r_l"]
            break
    return {"rule": "Halving"}


def _limits(job: SourceJob, spec: Fields, sweep: Obj) -> Obj:
    trials, failures = spec.count("maxTrialCount"), spec.count("maxFailedTrialCount")
    if (trials or 0) > MAX_TRIALS or (trials is None and sweep["strategy"] != "Grid"):
        trials = MAX_TRIALS
        job.note(spec.at("maxTrialCount"), f"became maxTrials: {trials}, the most that a sweep can have")
    if sweep["strategy"] == "Grid" and trials and trials < (size := _size(sweep | {"maxTrials": trials})):
        job.note(
            spec.at("maxTrialCount"),
            f"covers only the first {trials} of the grid's {size} points, in order. For a sample, use Random",
        )
    parallelism = spec.count("parallelTrialCount")
    return {
        "maxTrials": trials,
        "parallelism": _KATIBS_PARALLELISM if parallelism is None else parallelism,
        # Katib fails when the count is reached, and a sweep when it is exceeded.
        "maxFailedTrials": failures and failures - 1,
    }


def _size(sweep: Obj) -> int:
    try:
        return parse(Sweep, sweep).size
    except InvalidSpec:
        return 0  # the check of the result names the cause
