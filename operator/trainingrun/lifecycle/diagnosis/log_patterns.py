"""Messages that trainers commonly die with, and what to do about each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from trainingrun.api.status import Reason

KUBEFLOW_INIT = "init-pytorch"

# As a failure's reason, beside those that Kubernetes gives.
HARDWARE_FAULT = "HardwareFault"

_HARDWARE = "That is a fault of the node's hardware, not of the script: tell the cluster's administrator."
_GPU_MEMORY = "The GPU is out of memory: lower the batch size, or ask for a larger card or more gpu.memory."
_SHARED_MEMORY = "/dev/shm is too small: raise sharedMemory, or use fewer DataLoader workers."
_UNKNOWN_FLAG = r"error: (unrecognized arguments|ambiguous option)|Error: No such option"
# Hydra complains as any argparse script does, and only the usage above the error tells them apart.
_HYDRA_USAGE = "[--hydra-help]"
_HYDRA = "Hydra takes name=value and no flags: set parameterStyle: Hydra."
# The first row that matches any line wins.
_KNOWN = [
    (
        r"uncorrectable (ECC|NVLink) error|cudaErrorECCUncorrectable|GPU has fallen off the bus|GPU is lost",
        _HARDWARE,
    ),
    (
        r"(CUDA|HIP) (error: )?out of memory|OOM when allocating tensor|CUBLAS_STATUS_ALLOC_FAILED",
        _GPU_MEMORY,
    ),
    (
        r"insufficient shared memory|out of shared memory|killed by signal: Bus error|unable to allocate shared memory"
        r"|/dev/shm.{0,200}No space left|No space left.{0,200}/dev/shm|creating shared memory segment"
        r"|unable to write to file </torch_",
        _SHARED_MEMORY,
    ),
    (
        r"No module named ",
        "The image lacks this module: add its package to code.requirements, or use an image that has it.",
    ),
    (
        r"can't open file .{0,300}No such file",
        "The script is not there: check command, workingDir and code.",
    ),
    (_UNKNOWN_FLAG, "The script does not take this flag: correct its name in parameters or args."),
    (
        r"Could not override '[^']*'\.",
        "Hydra's config has no such key: correct its name in parameters, or add the key to the config.",
    ),
    (
        r"does not match environment run ID|active (run|experiment) ID does not match",
        "Under tracking.runPolicy: Create the script cannot choose another experiment: "
        "put its name in tracking.experiment, or use Discover.",
    ),
    (
        r"MLFLOW_EXPERIMENT_ID environment variable value .{0,100} does not match the experiment id",
        "The script picks its own experiment: set tracking.experiment to that name.",
    ),
    (
        r"Both 'run_name' argument and 'mlflow.runName' tag",
        "The script names its MLflow run, and so do our tags: put the script's name in tracking.tags, "
        "under the key mlflow.runName.",
    ),
    (
        r"Changing param values is not allowed",
        "Ranks that share one MLflow run logged different values for a param: log it on one rank, "
        "or use tracking.runPolicy: Discover.",
    ),
    (
        r"Cannot set a deleted experiment|experiment .{0,300} must be in the 'active' state",
        "The MLflow experiment is deleted: restore it, or name another in tracking.experiment.",
    ),
    (
        r"Invalid Host header",
        "MLflow refuses its own address: add the host, with its port, to the server's --allowed-hosts.",
    ),
    (
        r"Duplicate GPU detected",
        "NCCL needs a card for each rank: use placement.spread, whole cards, or the gloo backend.",
    ),
    (
        r"Found no NVIDIA driver|No CUDA GPUs are available|CUDA driver version is insufficient",
        "The pod has no usable GPU: set gpu.count, and check that the image's CUDA suits the node's driver.",
    ),
    (
        r"Watchdog caught collective operation timeout|NCCL.{0,80}[Tt]ime(d )?out",
        "NCCL timed out waiting for a rank: look for one that hangs or skips a collective call, "
        "and check the network between nodes with NCCL_DEBUG=INFO in runtimeEnv, which keeps the checkpoint.",
    ),
]
_REASONS = {_GPU_MEMORY: Reason.OUT_OF_MEMORY, _HARDWARE: Reason.DISRUPTED}
_PATTERNS = [(re.compile(pattern), fix) for pattern, fix in _KNOWN]
_BY_EXIT_CODE = {
    126: "The program in command is not executable.",
    127: "Check that the image has the program in command.",
    135: _SHARED_MEMORY,
}
_ECHO = re.compile(
    r"(?i)connection (closed|reset) by (remote )?peer|broken ?pipe|remote process exited|ncclRemoteError"
    r"|DistNetworkError|RendezvousConnectionError|Socket closed|Collective ops is aborted"
    r"|coordination service.{0,80}(unavailable|error)|failed to connect to all addresses"
    r"|Duplicate task registration"
)
_ERROR = re.compile(r"\b\w*(Error|Exception)\b:|^(ERROR|error|fatal|FATAL)\b")
_LAUNCHER = re.compile(r"ChildFailedError|torch\.distributed\.elastic")


@dataclass(frozen=True)
class Hint:
    reason: Reason
    line: str
    fix: str


def recognise(lines: Sequence[str], exit_code: int | None) -> Hint | None:
    for pattern, fix in _PATTERNS:
        if line := next((line for line in reversed(lines) if pattern.search(line)), None):
            if pattern.pattern == _UNKNOWN_FLAG and any(_HYDRA_USAGE in each for each in lines):
                return Hint(Reason.TRAINER_FAILED, line, _HYDRA)
            return Hint(_REASONS.get(fix, Reason.TRAINER_FAILED), line, fix)
    by_code = _BY_EXIT_CODE.get(exit_code or 0)
    return Hint(Reason.TRAINER_FAILED, "", by_code) if by_code else None


def last_error(lines: Sequence[str]) -> str:
    """The line that most likely says what went wrong. A launcher's own summary does not."""
    errors = [line for line in lines[-100:] if _ERROR.search(line) and not _LAUNCHER.search(line)]
    return next((line.strip() for line in reversed(errors or lines) if line.strip()), "")


def is_echo(error: str) -> bool:
    """Whether a process that ends with these words only died because another rank did."""
    return bool(_ECHO.search(error))


def lost_a_peer(log: str) -> bool:
    lines = log.splitlines()
    return is_echo("\n".join([last_error(lines), *lines[-3:]]))
