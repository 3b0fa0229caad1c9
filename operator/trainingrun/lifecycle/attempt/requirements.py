"""The versions of `code.requirements`. The first pod to install them decides for the revision.

A pod that was given no versions reports a line for each that pip chose, and then `end`. The kubelet may cut that short.
"""

import re
from collections.abc import Sequence

from trainingrun.api import names
from trainingrun.api.status import Reason
from trainingrun.lifecycle.context import ReconcileContext
from trainingrun.lifecycle.observed.attempt import LiveAttempt
from trainingrun.lifecycle.observed.pod import Pod
from trainingrun.lifecycle.rules import Verdict
from trainingrun.lifecycle.warnings import VERSIONS_FIELD, warn

# A report is a tenant's text, and goes into later pods' commands.
_VERSION = re.compile(r"^(\w[\w.-]*)==(\w[\w.!+-]*)\n", re.ASCII | re.MULTILINE)
_MAX_REPORT = 4096
_TOO_MANY = (
    "pip installed more packages than a pod can report, so later attempts may get other versions of the rest. "
    "Put the large packages into the image, or give every version in code.requirements."
)


def note_versions(ctx: ReconcileContext, pods: Sequence[Pod]) -> None:
    if ctx.status.requirements:
        return
    if report := next((each for each in map(_report, pods) if _VERSION.search(each)), None):
        ctx.set(requirements=sorted(f"{name}=={version}" for name, version in _VERSION.findall(report)))
        if not report.endswith("\nend\n"):
            warn(ctx, VERSIONS_FIELD, _TOO_MANY)


def versions_differ(ctx: ReconcileContext, attempt: LiveAttempt) -> Verdict | None:
    """A release can fall between two pods' starts. The next attempt's pods report nothing, so it happens once."""
    if not ctx.status.requirements:
        return None
    chosen = dict(each.partition("==")[::2] for each in ctx.status.requirements)
    for pod in attempt.pods:
        for name, version in _VERSION.findall(_report(pod)):
            if chosen.get(name, version) != version:
                return Verdict(
                    Reason.SUPERSEDED,
                    f"Pod {pod.name} installed {name} {version}, and an earlier pod {chosen[name]}. "
                    "All start again with the earlier pod's versions.",
                )
    return None


def _report(pod: Pod) -> str:
    done = (each for each in pod.others if each.name == names.REQUIREMENTS_CONTAINER and each.exit_code == 0)
    return next((each.message[:_MAX_REPORT] for each in done), "")
