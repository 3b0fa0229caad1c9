"""What the next attempt finds in its checkpoint folder, after each way that a pod can end."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from harness.agent_pod import Revision
from harness.origins import contents, zip_of
from harness.proxy import Proxy
from harness.waiting import eventually
from trainingrun.agent import activity, settled
from trainingrun.api.agent_plan import PLAN_VARIABLE, REPLICA_VARIABLE


@pytest.fixture(params=["same user", "another user"])
def any_user(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    """The kernel gives no lease on another user's file, which leaves only inotify."""
    if request.param == "another user":
        for module in (activity, settled):
            monkeypatch.setattr(module, "is_open_for_writing", lambda _: None)


def stored(revision: Revision, name: str, replica: str = "master-0") -> dict:
    return eventually(lambda: revision.checkpoint(replica).get(name), f"{name} to be stored", interval=0.05)


def test_a_checkpoint_is_stored_while_training_and_survives_a_kill(revision, any_user):
    pod = revision.pod().start(
        'echo 1 >"$CKPT/a.tmp"; mv "$CKPT/a.tmp" "$CKPT/a"; echo 2 >"$CKPT/b"; sleep 600'
    )
    stored(revision, "a"), stored(revision, "b")
    assert "was killed" in pod.kill()["message"]
    assert contents(revision.restored()) == {"a": b"1\n", "b": b"2\n"}
    assert revision.record() is None


@pytest.mark.parametrize("ending", ["kill", "stop", "kill the child"])
def test_a_file_whose_writer_stalls_and_dies_is_never_restored(revision, any_user, ending):
    pod = revision.pod().start("""
        echo whole >"$CKPT/model"
        wait_for overwrite
        exec 3>"$CKPT/model"; echo half >&3
        echo later >"$CKPT/witness"
        wait_for die
        kill -KILL $$
    """)
    stored(revision, "model")
    pod.release("overwrite")
    # The witness is younger than the stalled file, so the sidecar has had every chance to take that too.
    stored(revision, "witness")
    if ending == "kill the child":
        pod.release("die")
    {"kill": pod.kill, "stop": pod.stop, "kill the child": pod.finish}[ending]()
    assert contents(revision.restored())["model"] == b"whole\n"


@pytest.mark.parametrize("code", [0, 1])
def test_an_ordinary_exit_flushes_the_last_checkpoint(revision, any_user, code):
    script = f'mkdir "$CKPT/é 1"; echo last >"$CKPT/é 1/m"; echo x >"$CKPT/m.tmp"; exit {code}'
    assert revision.pod().start(script).finish()["ok"] == (code == 0)
    assert contents(revision.restored()) == {"é 1/m": b"last\n"}


@pytest.mark.parametrize("code", [0, 143])
def test_what_a_handler_saves_on_sigterm_is_flushed_and_no_record_is_written(revision, any_user, code):
    pod = revision.pod().start(f"""
        trap 'echo saved >"$CKPT/m"; echo early >"$OUT/model"; exit {code}' TERM
        reach training; sleep 600 & wait
    """)
    pod.reaches("training")
    assert pod.stop() == {
        "ok": False,
        "message": "The trainer was told to stop, so its output was not uploaded.",
    }
    assert pod.trainer.returncode == code
    assert (revision.record(), revision.output()) == (None, {})
    assert contents(revision.restored()) == {"m": b"saved\n"}


def test_a_stop_flushes_what_was_finished_before_it(revision, any_user, monkeypatch):
    monkeypatch.setattr(settled, "SETTLE_SECONDS", 600)
    pod = revision.pod().start('echo done >"$CKPT/m"; reach saved; exec sleep 600')
    pod.reaches("saved")
    pod.stop()
    assert contents(revision.restored()) == {"m": b"done\n"}


def test_nothing_is_flushed_after_a_kill(revision, monkeypatch):
    monkeypatch.setattr(settled, "SETTLE_SECONDS", 600)
    revision.pod().start('echo maybe >"$CKPT/m"; kill -KILL $$').finish()
    assert contents(revision.restored()) == {}


def test_a_zip_file_cut_short_by_a_launchers_child_is_not_flushed(revision):
    pod = revision.pod()
    (pod.root / "torn").write_bytes(zip_of({"data.pkl": os.urandom(4000)})[:2000])
    pod.start(f'cp "{pod.root}/torn" "$CKPT/model.pt"; echo 1 >"$CKPT/step"; exit 1').finish()
    assert contents(revision.restored()) == {"step": b"1\n"}


def test_a_folder_is_stored_only_when_all_its_files_are_and_the_old_one_stays_until_then(revision):
    pod = revision.pod().start("""
        mkdir "$CKPT/1"; echo 1 >"$CKPT/1/weights"; echo 1 >"$CKPT/1/optimizer"
        wait_for next
        rm -r "$CKPT/1"; mkdir "$CKPT/2"; exec 3>"$CKPT/2/optimizer"; echo 2 >"$CKPT/2/weights"
        echo later >"$CKPT/witness"
        wait_for close
        exec 3>&-; ln -s "$CKPT/2" "$CKPT/latest"
    """)
    stored(revision, "1/weights"), stored(revision, "1/optimizer")
    pod.release("next")
    stored(revision, "witness")
    assert sorted(revision.checkpoint()) == ["1/optimizer", "1/weights", "witness"]
    pod.release("close")
    pod.finish()
    held = revision.s3.names(f"{revision.prefix}checkpoints/master-0/")
    assert sorted(name.partition("/")[2] for name in held) == ["2/optimizer", "2/weights", "witness"]
    assert os.readlink(revision.restored() / "latest") == "2"


def test_killing_the_sidecar_in_mid_upload_leaves_the_last_whole_checkpoint(revision):
    revision.pod().start('echo old >"$CKPT/m"; echo old >"$CKPT/n"; exit 1').finish()
    with Proxy(revision.s3.endpoint) as proxy:
        pod = revision.pod(attempt=2, storage=replace(revision.storage, endpoint=proxy.url))
        pod.fetch()
        proxy.stall()
        before = proxy.connections
        folders = [f"--{name}={getattr(pod, name)}" for name in ("state", "checkpoints", "output", "message")]
        sidecar = subprocess.Popen(
            [sys.executable, "-m", "trainingrun", "agent", "sync", *folders, "--grace=60", "--supervised"],
            env=os.environ | {PLAN_VARIABLE: pod.plan.dump(), REPLICA_VARIABLE: "rank-0"},
        )
        try:
            eventually((pod.state / "ready").exists)
            pod.start_trainer(
                'head -c 40000000 /dev/zero >"$CKPT/m.tmp"; mv "$CKPT/m.tmp" "$CKPT/m"; sleep 600'
            )
            eventually(lambda: proxy.connections > before, "the upload to begin")
        finally:
            sidecar.kill()
            sidecar.wait()
    assert contents(revision.restored()) == {"m": b"old\n", "n": b"old\n"}


def test_every_rank_gets_all_ranks_files_and_the_leader_wins_a_clash(revision):
    peers = ["worker-0"]
    revision.pod(peers=peers).start('echo leader >"$CKPT/both"; echo 0 >"$CKPT/rank0"; exit 1').finish()
    revision.pod("worker-0", peers=peers).start(
        'echo w >"$CKPT/both"; echo 1 >"$CKPT/rank1"; exit 1'
    ).finish()
    merged = {"both": b"leader\n", "rank0": b"0\n", "rank1": b"1\n"}
    assert contents(revision.restored(peers=peers)) == merged

    worker = revision.pod("worker-0", attempt=2, peers=peers).start('echo 2 >"$CKPT/rank1"; exit 1')
    worker.finish()
    assert list(revision.checkpoint("worker-0")) == ["rank1"], "restored files are not stored again"
    assert contents(revision.restored(peers=peers)) == merged | {"rank1": b"2\n"}


def test_a_damaged_checkpoint_is_refused_and_not_restored(revision):
    revision.pod().start('echo good >"$CKPT/m"; exit 1').finish()
    revision.s3.put(f"{revision.prefix}checkpoints/{revision.checkpoint()['m']['key']}", b"evil\n")
    pod = revision.pod(attempt=2)
    assert "wrong checksum" in pod.fetch()["message"]
    assert contents(pod.checkpoints) == {}


def test_without_a_command_only_renamed_or_long_finished_files_are_stored(revision, monkeypatch):
    monkeypatch.setattr(settled, "BLIND_SETTLE_SECONDS", 600)
    script = 'echo 1 >"$CKPT/a.tmp"; mv "$CKPT/a.tmp" "$CKPT/a"; echo half >"$CKPT/b"; kill -KILL $$'
    revision.pod().start(script, supervised=False).finish()
    assert revision.record()["exitCode"] is None
    assert contents(revision.restored()) == {"a": b"1\n"}
    assert revision.record() is None, "the next attempt withdraws the record"
