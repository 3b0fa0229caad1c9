"""The process that chooses Bayesian trials."""

import asyncio
import sys

import psutil
import pytest

from trainingrun.api.sweep import Sweep
from trainingrun.api.sweep_status import SweepStatus
from trainingrun.controller.runs.sampler import Sampler
from trainingrun.lifecycle.plan import SuggestPoints

SWEEP = Sweep.model_validate(
    {
        "strategy": "Bayesian",
        "parameters": [{"name": "x", "min": 0, "max": 3, "type": "Integer"}],
        "objective": {"metric": "score"},
        "maxTrials": 9,
    }
)
TASK = SuggestPoints(SWEEP, SweepStatus(trials="sr", points="AC"), 8)


@pytest.fixture
def samplers():
    """The processes that have been started since the test began, and not yet reaped."""
    before = set(psutil.Process().children())
    return lambda: list(set(psutil.Process().children()) - before)


async def until(check):
    while not check():
        await asyncio.sleep(0.01)
    await asyncio.sleep(0)


async def test_it_gives_only_new_points_outlasts_a_kill_and_ends_when_idle(samplers):
    sampler = Sampler(idle_seconds=0)
    killed = asyncio.create_task(sampler.suggest(TASK))
    await until(samplers)
    samplers()[0].kill()
    assert (await killed).reason == "SamplerFailed"
    assert sorted(await sampler.suggest(TASK)) == [1, 3]
    await until(lambda: not samplers())


async def test_a_missing_optuna_is_named_with_the_extra_that_has_it(tmp_path, monkeypatch, samplers):
    (tmp_path / "optuna.py").write_text("raise ModuleNotFoundError(name='optuna')")
    monkeypatch.setenv("PYTHONPATH", ":".join([str(tmp_path), *sys.path]))
    sampler = Sampler(idle_seconds=0)
    assert (
        "lacks optuna. Ask the administrator to install trainingrun[bayesian]"
        in (await sampler.suggest(TASK)).message
    )
    await until(lambda: not samplers())
