"""Katib writes a trial's values into its job's text, and a sweep appends them as arguments. This joins the two.

Placeholders that are the values of plain options become such arguments. For any other use, a few lines of `sh` take
the arguments and put each value where Katib would have.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from trainingrun.api.base import Obj, scalar_text
from trainingrun.api.errors import Path
from trainingrun.convert.fields import Fields
from trainingrun.convert.hazards import texts
from trainingrun.convert.katib import shell
from trainingrun.convert.katib.shell import PLACEHOLDER
from trainingrun.convert.source import SourceJob, as_map, refusal
from trainingrun.expand.pod.environment import from_field
from trainingrun.expand.pod.parameters import words_of

_OPTION = r"\w[-\w.]*"
_SCRIPT = re.compile(r"\.(py|sh)$|^--(module|no[-_]python|standalone) ")
_NAMESPACE = "POD_NAMESPACE"
_ONLY_ARGUMENTS = (
    "a sweep varies only the trainer's arguments and variables. "
    "Write a fixed value here, and make a run for each value"
)


class Reference(NamedTuple):
    """What a placeholder stands for: a parameter of the search, or else fixed text."""

    parameter: str | None
    text: str = ""


def references(template: Fields, trial: Obj, parameters: list[Obj]) -> dict[str, Reference]:
    known = {each["name"]: Reference(each["name"]) for each in parameters}
    facts = {
        "Name": "$(TRAININGRUN_NAME)",
        "Namespace": f"$({_NAMESPACE})",
        "Kind": trial.get("kind"),
        "APIVersion": trial.get("apiVersion"),
    }
    metadata = as_map(trial.get("metadata", {}), template.path)
    for section in ("labels", "annotations"):
        entries = as_map(metadata.get(section, {}), template.path)
        facts |= {f"{section.title()}[{key}]": value for key, value in entries.items()}
    known |= {f"${{trialSpec.{name}}}": Reference(None, str(text)) for name, text in facts.items()}
    found = {}
    for each in template.maps("trialParameters"):
        each.take("description")
        if (reference := each.text("reference")) not in known:
            raise refusal(
                each.at("reference"), "names no parameter of the Experiment, and nothing of its trial"
            )
        found[each.text("name")] = known[reference]
    return found


def check(trial: Obj, at: Path, known: dict[str, Reference]) -> None:
    """Before the job is read, which would call a placeholder for a number merely no number."""
    for path, _, text in texts(trial, ()):
        if "$(trialParameters." in text:
            raise refusal((*at, *path), "is another tool's placeholder. Write it as ${trialParameters.NAME}")
        for name in PLACEHOLDER.findall(text):
            if name not in known:
                raise refusal((*at, *path), f"{name} is not among trialTemplate.trialParameters")
            is_word, is_variable = (
                path[-2:-1] in (("command",), ("args",)),
                path[-3:-2] + path[-1:] == ("env", "value"),
            )
            if not is_word and not is_variable:
                raise refusal((*at, *path), _ONLY_ARGUMENTS)


def fill(job: SourceJob, known: dict[str, Reference], sweep: Obj, at: Path) -> Obj:
    """Rewrites the job's trainers, and returns the run's `sweep` and `parameterStyle`."""
    trainers = [role.trainer for role in job.roles]
    for trainer in trainers:
        _fill_facts(trainer, known)
    varied = {name: each.parameter for name, each in known.items() if each.parameter}
    used = {varied[name] for name in _names_in(trainers) if name in varied}
    if unused := [each["name"] for each in sweep["parameters"] if each["name"] not in used]:
        job.note(("spec", "parameters"), f"left out {', '.join(unused)}, which no trial is given")
    parameters = [each for each in sweep["parameters"] if each["name"] in used]
    if not parameters:
        raise refusal(at, "has no ${trialParameters.NAME} for any parameter, so all trials would be the same")
    options = [_as_options(trainer, varied) for trainer in trainers]
    first = options[0]
    if (
        first
        and all(each and each[:2] == first[:2] for each in options)
        and _keeps_values(first.style, parameters)
    ):
        style, names, _ = first
        for trainer, each in zip(trainers, filter(None, options), strict=True):
            _set_words(trainer, each.rest)
    else:
        style, names = "Flags", shell.argument_names(each["name"] for each in parameters)
        arguments = {name: names[parameter] for name, parameter in varied.items() if parameter in used}
        for trainer in trainers:
            _set_words(trainer, shell.wrapped(trainer, arguments, at))
        job.note(
            at,
            "not every placeholder is a plain option's value, so `sh` puts them in place. The image must have it",
        )
    if _names_in(role.template for role in job.roles):
        raise refusal(at, f"has a placeholder outside the main container: {_ONLY_ARGUMENTS}")
    renamed = [each | {"name": names[each["name"]]} for each in parameters]
    return {"sweep": sweep | {"parameters": renamed}, "parameterStyle": None if style == "Flags" else style}


def _keeps_values(style: str, parameters: list[Obj]) -> bool:
    """The style Hydra quotes text such as `[1,2]`, which Katib would leave for Hydra to read as a list."""
    values = (value for each in parameters for value in each.get("values", []))
    return style != "Hydra" or all(
        words_of("x", each, style) == [f"x={scalar_text(each)}"] for each in values
    )


def _names_in(values: Iterable[object]) -> list[str]:
    return [name for _, _, text in texts(list(values), ()) for name in PLACEHOLDER.findall(text)]


def _fill_facts(trainer: Obj, known: dict[str, Reference]) -> None:
    def fact(match: re.Match[str]) -> str:
        reference = known.get(match[1])
        return reference.text if reference and not reference.parameter else match[0]

    def filled(value: object) -> object:
        return PLACEHOLDER.sub(fact, value) if isinstance(value, str) else value

    facts = [known[name].text for name in _names_in([trainer]) if name in known]
    for key in {"command", "args"} & trainer.keys():
        trainer[key] = list(map(filled, trainer[key]))
    env = [
        each | ({"value": filled(each["value"])} if "value" in each else {})
        for each in trainer.get("env", [])
    ]
    if f"$({_NAMESPACE})" in facts:
        env = [
            from_field(_NAMESPACE, "metadata.namespace"),
            *(each for each in env if each["name"] != _NAMESPACE),
        ]
    _set_words(trainer, {"env": env})


def _set_words(trainer: Obj, lists: Obj) -> None:
    for key, items in lists.items():
        trainer.pop(key, None)
        if items:
            trainer[key] = items


class _Options(NamedTuple):
    style: str
    # For each parameter of the search, the name of its option.
    names: dict[str, str]
    # `command` and `args` without those options.
    rest: Obj


def _as_options(trainer: Obj, varied: dict[str, str]) -> _Options | None:
    """None unless the trainer means the same with these options moved to the end, in any order."""
    if _names_in([trainer.get("env", [])]):
        return None
    words = [(key, word) for key in ("command", "args") for word in trainer.get(key, [])]
    names: dict[str, str] = {}
    styles, kept = set(), list[tuple[str, object]]()
    for position, (key, word) in enumerate(words):
        text, before = str(word), str(words[position - 1][1]) if position else ""
        if not (match := PLACEHOLDER.search(text)):
            # What follows a moved option must be an option too, or the value of one: no script, no subcommand.
            is_value = re.fullmatch(rf"--{_OPTION}", before) and not _SCRIPT.search(f"{before} {text}")
            if names and not (re.match(rf"--\w|\+*{_OPTION}=", text) or is_value):
                return None
            kept.append((key, word))
            continue
        lead = text[: match.start()]
        if found := re.fullmatch(rf"--({_OPTION})=", lead):
            styles.add("Flags")
        elif not before.startswith("-") and (found := re.fullmatch(rf"(\+*{_OPTION})=", lead)):
            styles.add("Hydra")
        elif not lead and (found := re.fullmatch(rf"--({_OPTION})", before)):
            styles.add("Spaced")
            kept.pop()
        parameter = varied.get(match[1])
        if (
            not found
            or not parameter
            or match.end() != len(text)
            or parameter in names
            or found[1] in names.values()
        ):
            return None
        names[parameter] = found[1]
    if len(styles) != 1:
        return None
    return _Options(
        styles.pop(), names, {key: [word for its, word in kept if its == key] for key in ("command", "args")}
    )
