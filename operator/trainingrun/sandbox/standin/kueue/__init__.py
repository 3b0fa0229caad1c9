"""A stand-in for Kueue v0.19.2: ClusterQueues with nominal quota, priorities and preemption, and no cohorts.

Its conditions, reasons and messages are Kueue's, because the operator reads them.
"""

from trainingrun.sandbox.standin.kueue.controller import run
from trainingrun.sandbox.standin.kueue.kinds import crds

__all__ = ["crds", "run"]
