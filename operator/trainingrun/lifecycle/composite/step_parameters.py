"""`parametersFrom`: what a step hands on, and what a later step is given."""

from collections.abc import Mapping

from trainingrun.api.agent_plan import PARAMETERS_FILE
from trainingrun.api.base import Obj
from trainingrun.api.handed_on import MAX_PARAMETERS
from trainingrun.api.merge import tidy
from trainingrun.api.status import Status, StepStatus
from trainingrun.api.sweep import Sweep
from trainingrun.expand.children import Node
from trainingrun.expand.trials import trial_parameters


def handed_on(node: Node, step: StepStatus, status: Status) -> StepStatus:
    """The step that has succeeded, with its parameters or why it has none."""
    if status.sweep and (best := status.sweep.best):
        values = trial_parameters(Sweep.model_validate(node.spec["sweep"]), status.sweep, best.trial)
        return step.replace(parameters=tidy(values), best_trial=best.run)
    output = status.output
    return step.replace(
        parameters=output.parameters if output else None, message=output.parameters_error if output else None
    )


def given(node: Node, steps: Mapping[str, StepStatus]) -> Obj:
    """They replace what the step inherits, and not what it sets itself."""
    taken = {key: value for name in node.takes for key, value in (steps[name].parameters or {}).items()}
    written: Obj = node.spec.get("parameters", {})
    return written | {name: value for name, value in taken.items() if name not in node.own_parameters}


def why_not_given(node: Node, steps: Mapping[str, StepStatus]) -> str | None:
    for step in (steps[name] for name in node.takes):
        if step.parameters is None:
            cause = step.message or f"Its output has no {PARAMETERS_FILE}."
            return (
                f"Step {step.name} left no parameters for parametersFrom. {cause} Have it write a JSON object "
                f"to $TRAININGRUN_OUTPUT_DIR/{PARAMETERS_FILE}, and run that step again."
            )
    if (count := len(given(node, steps))) > MAX_PARAMETERS:
        return f"With parametersFrom it would have {count} parameters, and the limit is {MAX_PARAMETERS}."
    return None
