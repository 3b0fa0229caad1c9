"""Where a failure's reason and its advice are chosen. To recognise another line of a log, see `log_patterns`."""

import signal
from dataclasses import dataclass

from trainingrun.api import names
from trainingrun.api.status import Failure, Reason
from trainingrun.lifecycle.context import ReconcileContext, one_line, printable
from trainingrun.lifecycle.diagnosis import log_patterns
from trainingrun.lifecycle.diagnosis.ranks import RankFailure, first_failure
from trainingrun.lifecycle.observed.pod import Container, Pod
from trainingrun.lifecycle.rules import Verdict, first_answer

TAIL_LINES = 20
TAIL_CHARACTERS = 2000


@dataclass(frozen=True)
class _FailedPod:
    pod: Pod
    container: Container
    # The container's log, and the part of it that the failed rank wrote, where that can be told.
    lines: list[str]
    own_lines: list[str]
    rank: RankFailure | None
    evidence: Failure
    log_command: str

    @property
    def who(self) -> str:
        if self.container is self.pod.trainer:
            return f"Pod {self.pod.name}"
        return f"Container {self.container.name} of pod {self.pod.name}"

    @property
    def exited(self) -> str:
        return _exit(self.container.exit_code)

    def verdict(self, reason: Reason, message: str) -> Verdict:
        return Verdict(reason, message, self.evidence)


def explain_failure(ctx: ReconcileContext, pod: Pod, log: str) -> Verdict:
    rules = (
        _upload_failed,
        _input_failed,
        _broke_own_limit,
        _out_of_memory,
        _could_not_start,
        _master_not_found,
    )
    failed = _gather(ctx, pod, log)
    return first_answer(rules, failed) or _trainer_failed(failed)


def _upload_failed(failed: _FailedPod) -> Verdict | None:
    if not failed.pod.trained:
        return None
    cause = (
        failed.container.report.get("message")
        or f"the agent {failed.exited} without confirming it; raise agent.uploadTimeout, which keeps the checkpoint."
    )
    return failed.verdict(
        Reason.UPLOAD_FAILED, f"Pod {failed.pod.name} trained, but its output was not stored: {cause}"
    )


def _input_failed(failed: _FailedPod) -> Verdict | None:
    container = failed.container
    if container.name not in (names.FETCH_CONTAINER, names.REQUIREMENTS_CONTAINER):
        return None
    what = "code or inputs" if container.name == names.FETCH_CONTAINER else "code.requirements"
    cause = (
        container.report.get("message")
        or log_patterns.last_error(failed.lines)
        or f"{container.name} {failed.exited} ({container.reason})"
    )
    return failed.verdict(Reason.INPUT_FAILED, f"Pod {failed.pod.name} could not get its {what}: {cause}")


def _broke_own_limit(failed: _FailedPod) -> Verdict | None:
    if not (failed.pod.evicted and failed.pod.broke_own_limit):
        return None
    said = failed.pod.evicted.message
    return failed.verdict(
        Reason.TRAINER_FAILED, f"{failed.who} broke its own limit: {said} Raise that limit."
    )


def _out_of_memory(failed: _FailedPod) -> Verdict | None:
    container = failed.container
    if container.reason != "OOMKilled":
        return None
    limit = f"its limit of {container.memory_limit}" if container.memory_limit else "its node's memory"
    fix = (
        "Raise resources.limits.memory, which resumes from the checkpoint; a lower batch size trains afresh."
    )
    return failed.verdict(Reason.OUT_OF_MEMORY, f"{failed.who} was killed for exceeding {limit}. {fix}")


def _could_not_start(failed: _FailedPod) -> Verdict | None:
    if failed.container.reason != "StartError":
        return None
    said, fix = one_line(failed.container.message, 500), "Check that the image has the program in command."
    return failed.verdict(Reason.TRAINER_FAILED, f"{failed.who} could not start: {said}. {fix}")


def _master_not_found(failed: _FailedPod) -> Verdict | None:
    if failed.container.name != log_patterns.KUBEFLOW_INIT:
        return None
    fix = "Check the cluster's DNS, or set engine: Job."
    return failed.verdict(
        Reason.TRAINER_FAILED, f"{failed.who} {failed.exited}: it did not find the master. {fix}"
    )


def _trainer_failed(failed: _FailedPod) -> Verdict:
    """A known line in the log can still give a better reason."""
    who, exited, lines, rank = failed.who, failed.exited, failed.lines, failed.rank
    error, exit_code = log_patterns.last_error(lines), failed.container.exit_code
    if rank:
        who, exited, error = _who(rank, failed.evidence), _rank_exit(rank, exit_code), rank.error
        exit_code = 128 - rank.exit_code if rank.exit_code and rank.exit_code < 0 else exit_code
    hint = log_patterns.recognise(failed.own_lines, exit_code) or log_patterns.recognise(lines, None)
    said = one_line(hint.line if hint and hint.line else error, 300).rstrip(".")
    fix = hint.fix if hint else f"{failed.log_command} prints its log." if lines else "It left no log."
    if rank and rank.echo and not hint:
        fix = f"It only lost a peer, which left no error of its own, as when a signal kills it. {fix}"
    reason = hint.reason if hint else Reason.TRAINER_FAILED
    evidence = failed.evidence
    if reason == Reason.DISRUPTED:
        who, evidence = f"{who} on {failed.pod.node}", evidence.replace(reason=log_patterns.HARDWARE_FAULT)
    return Verdict(reason, f"{who} {exited}{': ' + said if said else ''}. {fix}", evidence)


def _gather(ctx: ReconcileContext, pod: Pod, log: str) -> _FailedPod:
    container = (pod.sync if pod.trained else pod.broken) or pod.trainer
    lines = log_lines(log)
    rank = first_failure(lines) if container is pod.trainer else None
    own = rank.lines if rank and rank.lines else lines
    evidence = Failure(
        pod=pod.name,
        rank=rank.rank if rank and not (rank.local and ctx.current.pods > 1) else None,
        node=pod.node,
        container=container.name,
        exit_code=container.exit_code,
        reason=pod.evicted.reason if pod.evicted and pod.broke_own_limit else container.reason or None,
        log_tail="\n".join(own[-TAIL_LINES:])[-TAIL_CHARACTERS:] or None,
    )
    return _FailedPod(pod, container, lines, list(own), rank, evidence, log_command(ctx))


def log_lines(log: str) -> list[str]:
    return printable(log.replace("\r", "\n")).rstrip().splitlines()


def log_command(ctx: ReconcileContext) -> str:
    return f"`trainingrun logs {ctx.run.name} --attempt {ctx.status.attempt}`"


def _who(rank: RankFailure, evidence: Failure) -> str:
    if rank.rank is None:
        return f"The script in pod {evidence.pod}"
    return f"{'Local rank' if evidence.rank is None else 'Rank'} {rank.rank} in pod {evidence.pod}"


def _rank_exit(rank: RankFailure, pods_code: int | None) -> str:
    if rank.exit_code is None:
        return _exit(pods_code) if pods_code == 1 else "failed"
    if rank.exit_code < 0:
        return f"was killed by {_signal_name(-rank.exit_code) or f'signal {-rank.exit_code}'}"
    return _exit(rank.exit_code)


def _exit(code: int | None) -> str:
    if code is None:
        return "ended"
    killer = _signal_name(code - 128)
    return f"exited with code {code}" + (f" ({killer})" if killer else "")


def _signal_name(number: int) -> str | None:
    return next((each.name for each in signal.Signals if each == number), None)
