"""Forms of `register` that would register the wrong thing, or too early."""

import re
from collections.abc import Iterator, Sequence

from trainingrun.api.errors import FieldError
from trainingrun.api.spec import Spec
from trainingrun.expand.children import Node, result_nodes

_TRAINS = re.compile(r"(re|pre)?train(ing)?(-|$)|fine-?tun|fit(-|$)")
LOWER_IS_BETTER = re.compile(
    r"(?i)(^|[^a-z])(loss|err|error|rmse|mse|mae|mape|perplexity|ppl|wer|cer|fid|latency)($|[^a-z])"
)


def warnings(spec: Spec) -> Iterator[FieldError]:
    rule = spec.register_.if_better if spec.register_ else None
    if rule and "direction" not in rule.model_fields_set and LOWER_IS_BETTER.search(rule.metric):
        yield FieldError(
            ("spec", "register", "ifBetter"),
            f"the model with the highest {rule.metric} would be promoted; set direction: Minimize",
        )


def of_pipeline(spec: Spec, nodes: Sequence[Node]) -> Iterator[FieldError]:
    *earlier, last = result_nodes(nodes)
    if spec.register_ and not spec.register_.step and earlier and not _TRAINS.match(last.name):
        names = ", ".join(node.name for node in (*earlier, last))
        yield FieldError(
            ("spec", "register"),
            f"this registers what the last step, {last.name}, leaves, which may be a report and not the model; "
            f"set register.step to the step that has the model ({names})",
        )
    for position, step in enumerate(spec.steps):
        later = [node.name for node in nodes if step.name in node.needs and spec.steps[node.position].gates]
        if step.register_ and (spec.gates or later):
            gates = "the pipeline's gates" if spec.gates else f"the gates of step {later[0]}"
            yield FieldError(
                ("spec", "steps", position, "register"),
                f"this registers the model before {gates} have judged it; move register to the top level, "
                f"with step: {step.name}",
            )
