"""A stand-in for Kubeflow Trainer v2.3.0 and JobSet v0.12.0.

A TrainJob and its runtime become a JobSet, and that becomes Jobs, which Kubernetes' own controller runs.
It covers runtimes with no `mlPolicy` and no `failurePolicy`, and within that copies the real faults too.
"""

import asyncio

from trainingrun.sandbox.kube import SandboxKube
from trainingrun.sandbox.standin.trainer import webhook
from trainingrun.sandbox.standin.trainer.jobset_controller import JobSetController
from trainingrun.sandbox.standin.trainer.trainjob_controller import TrainJobController


async def run(kube: SandboxKube) -> None:
    await asyncio.gather(webhook.serve(kube), TrainJobController(kube).run(), JobSetController(kube).run())
