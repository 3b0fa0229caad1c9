"""The PyTorch reference trainer, with no cluster."""

import json
import subprocess
import sys

import pytest

from harness.paths import ROOT
from harness.proxy import free_port

# Importing torch costs more than the training, so one process does it and forks every rank.
LAUNCHER = """
import json, multiprocessing, os, sys
import torch._dynamo, train

def rank_main(rank, port, epochs, checkpoints):
    os.environ.update(
        RANK=str(rank), WORLD_SIZE="3", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port),
        GLOO_SOCKET_IFNAME="lo", TRAININGRUN_CHECKPOINT_DIR=f"{checkpoints}/{rank}",
    )
    sys.argv[1:] = [f"--epochs={epochs}", "--batch-size=120"]
    train.main()

for job in json.loads(sys.argv[1]):
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=rank_main, args=(rank, *job), daemon=True) for rank in range(3)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(200)
        assert process.exitcode == 0
    print("---", flush=True)
"""


@pytest.mark.case(27)
def test_three_ranks_resume_from_the_leaders_checkpoint_to_the_very_same_weights(tmp_path):
    jobs = [(3, "whole"), (1, "resumed"), (3, "resumed"), (3, "resumed")]
    plan = json.dumps([(free_port(), epochs, str(tmp_path / name)) for epochs, name in jobs])
    done = subprocess.run(
        [sys.executable, "-B", "-c", LAUNCHER, plan],
        cwd=ROOT / "trainer_image",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    whole, cut_short, resumed, nothing_left = (part.split() for part in done.stdout.split("---")[:4])

    assert "start_epoch=1" in resumed
    assert whole[-1].startswith("weights_sha256=")
    assert resumed[-1] == whole[-1] != cut_short[-1]
    assert "start_epoch=3" in nothing_left
    assert nothing_left[-3:] == whole[-3:]
    assert [str(path.relative_to(tmp_path)) for path in tmp_path.glob("resumed/*/*")] == [
        "resumed/0/checkpoint.pt"
    ]
