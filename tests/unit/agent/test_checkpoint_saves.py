"""Which save is restored, for each way in which scripts save and are interrupted. On a simulated clock."""

import io
import json
import shutil
import struct
import zipfile
from dataclasses import replace

import pytest

from harness.simulated_gang import BARRIER, Gang, link, write
from trainingrun.agent.checkpoint.layouts import checkpoints_among, resume_path

FOREVER = 1e6


@pytest.fixture
def gang(tmp_path, one_at_a_time):
    made = Gang(tmp_path)
    yield made
    made.close()


def after_a_stop(gang, seconds):
    """The path to resume from, and the folder's files as text."""
    gang.run(seconds)
    gang.stop()
    return after_the_end(gang)


def after_the_end(gang):
    gang.wind_down()
    ledger, found = gang.restored()
    texts = {
        name: each if isinstance(each, str) else each.decode(errors="ignore") for name, each in found.items()
    }
    return ledger.index and ledger.index.path, texts


def saving(*saves, every=8):
    """Each save is a list of file names, or (rank, name), or seconds to pause. A file holds its save's number."""

    def script(folder, rank):
        for number, steps in enumerate(saves, 1):
            yield every
            yield BARRIER
            for step in steps:
                writer, name = step if isinstance(step, tuple) else (0, step)
                if writer == rank and isinstance(name, str):
                    yield from write(folder / name, json.dumps([number]))
                elif writer == rank:
                    yield name
        yield FOREVER

    return script


def of_save(number, *names):
    return dict.fromkeys(names, json.dumps([number]))


def hf(step, *, upto=None):
    names = [
        "model.safetensors",
        "training_args.bin",
        "optimizer.pt",
        "rng_state_0.pth",
        "trainer_state.json",
    ]
    return [f"checkpoint-{step}/{name}" for name in names[:upto]]


@pytest.mark.fault("B1")
@pytest.mark.parametrize("folder", ["checkpoint-{}0", "step_{}", "{}00", "run/2026-01-0{}", "v{}"])
def test_a_long_pause_between_two_files_of_a_folder_leaves_the_folder_before(gang, folder):
    first, second = (
        [f"{folder.format(n)}/{name}" for name in ("model.bin", "optimizer.bin", "state.json")]
        for n in (1, 2)
    )
    gang.start(saving(first, [second[0], 240, *second[1:]]))
    assert after_a_stop(gang, 100) == (folder.format(1), of_save(1, *first))


@pytest.mark.parametrize("written", [1, 2, 3, 4])
def test_half_of_the_trainers_very_first_save_is_not_restored(gang, written):
    gang.start(saving(hf(10, upto=written)))
    assert after_a_stop(gang, 30) == (None, {})


@pytest.mark.fault("B2")
@pytest.mark.parametrize(
    "second",
    [
        [(1, "checkpoint-20/rng_state_1.pth")],
        [*hf(20, upto=3), (1, "checkpoint-20/rng_state_1.pth")],
        hf(20),
        ["checkpoint-20/checkpoint-is-incomplete.txt", *hf(20), (1, "checkpoint-20/rng_state_1.pth")],
    ],
    ids=["only the worker's part", "half of the leader's", "only the leader's part", "marked as incomplete"],
)
def test_the_trainers_checkpoint_needs_every_pods_part(gang, second):
    gang.start(saving([*hf(10), (1, "checkpoint-10/rng_state_1.pth")], second), pods=2)
    assert after_a_stop(gang, 40) == ("checkpoint-10", of_save(1, *hf(10), "checkpoint-10/rng_state_1.pth"))


def test_what_the_trainer_writes_beside_its_checkpoints_is_not_waited_for(gang):
    def whole(step):
        return [*hf(step), (1, f"checkpoint-{step}/rng_state_1.pth")]

    gang.start(saving(["data.bin", *whole(10), "eval.json"], whole(20)), pods=2)
    assert after_a_stop(gang, 16.5)[0] == "checkpoint-20"


@pytest.mark.fault("B3")
@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("upload_seconds", [0, 3])
def test_ranks_that_delete_the_step_before_leave_one_whole_step(gang, victim, upload_seconds):
    def script(folder, rank):
        yield from write(folder / f"step-100/rank{rank}.pt", "100")
        yield 10
        yield from write(folder / f"step-200/rank{rank}.pt", "200")
        yield BARRIER
        shutil.rmtree(folder / "step-100")
        yield FOREVER

    gang.upload_seconds = upload_seconds
    gang.start(script, pods=2, keep=1)
    gang.after(11, lambda: gang.lose(gang.pods[victim]))
    gang.after(12, lambda: gang.pods[1 - victim].end(143, stopped=True))
    assert after_the_end(gang) == ("step-100", {"step-100/rank0.pt": "100", "step-100/rank1.pt": "100"})


@pytest.mark.fault("B4")
@pytest.mark.parametrize("moment", ["between the files", "in the second file"])
@pytest.mark.parametrize("attempts", [1, 2])
def test_a_model_is_never_restored_beside_another_steps_optimizer(gang, moment, attempts):
    def interrupted(folder, rank):
        yield from write(folder / "model.pt", "[2]")
        yield 60 if moment == "between the files" else 3
        yield from write(folder / "optimizer.pt", "[2]", seconds=60)

    def script(folder, rank):
        yield from write(folder / "model.pt", "[1]")
        yield from write(folder / "optimizer.pt", "[1]")
        yield 8
        yield from interrupted(folder, rank)

    gang.start(script)
    if attempts == 2:
        after_a_stop(gang, 5)
        gang.start(interrupted)
    assert after_a_stop(gang, 30) == ("", of_save(1, "model.pt", "optimizer.pt"))


@pytest.mark.fault("B5")
def test_over_a_link_slower_than_the_saves_a_recent_matching_pair_is_stored(gang):
    gang.upload_seconds = 4
    gang.start(saving(*[["ckpt/model.bin", "ckpt/state.json"]] * 20, every=6))
    gang.after(61, lambda: gang.lose(gang.pods[0]))
    path, found = after_the_end(gang)
    assert (path, found) in [("ckpt", of_save(n, "ckpt/model.bin", "ckpt/state.json")) for n in (8, 9, 10)]


def test_large_files_are_copied_aside_once_an_upload_has_lost_the_race(gang, monkeypatch):
    monkeypatch.setattr("trainingrun.agent.checkpoint.uploader.SMALL_FILES", 0)
    gang.upload_seconds = 4
    gang.start(saving(*[["model.bin", "state.json"]] * 20, every=3))
    gang.after(40, lambda: gang.lose(gang.pods[0]))
    assert after_the_end(gang)[1] in [of_save(n, "model.bin", "state.json") for n in range(8, 14)]


@pytest.mark.fault("B6")
@pytest.mark.parametrize("log", ["log.txt", "progress.csv", "runs/events.out.tfevents.1"])
def test_a_log_that_stays_open_holds_nothing_up(gang, log):
    def script(folder, rank):
        (folder / log).parent.mkdir(exist_ok=True)
        with (folder / log).open("ab", buffering=0) as file:
            for step in (1, 2, 3):
                yield 3
                file.write(b"a step\n")
                yield from write(folder / f"step-{step}/model.pt", f"[{step}]")
                yield from link(folder / "latest", f"step-{step}")
                shutil.rmtree(folder / f"step-{step - 1}", ignore_errors=True)
            yield FOREVER

    gang.start(script)
    gang.after(14, lambda: gang.lose(gang.pods[0]))
    assert after_the_end(gang) == ("step-3", {"step-3/model.pt": "[3]", "latest": "step-3"})


@pytest.mark.fault("B7")
def test_a_link_that_moves_and_a_folder_that_goes_a_while_after_the_files_are_followed(gang):
    def script(folder, rank):
        for step in (1, 2):
            yield from write(folder / f"step-{step}/model.pt", f"[{step}]")
            yield 3
            yield from link(folder / "latest", f"step-{step}")
            yield 3
            shutil.rmtree(folder / f"step-{step - 1}", ignore_errors=True)
            yield 10
        yield FOREVER

    gang.start(script)
    assert after_a_stop(gang, 40) == ("step-2", {"step-2/model.pt": "[2]", "latest": "step-2"})
    assert [gang.catalog.read(number).path for number in gang.catalog.numbers()] == ["step-2", "step-1"]


@pytest.mark.fault("B8")
def test_a_folder_that_only_rank_0_deletes_goes_with_every_pods_shards(gang):
    def script(folder, rank):
        for step in (1, 2, 3):
            yield 5
            yield from write(folder / f"step-{step}/rank{rank}.pt", f"[{step}]")
            yield BARRIER
            if rank == 0:
                shutil.rmtree(folder / f"step-{step - 1}", ignore_errors=True)
        yield FOREVER

    gang.start(script, pods=3)
    assert after_a_stop(gang, 20) == ("step-3", of_save(3, *(f"step-3/rank{rank}.pt" for rank in range(3))))


@pytest.mark.fault("B9")
def test_a_file_that_is_rewritten_every_second_has_a_recent_save_after_a_kill(gang):
    gang.start(saving(*[["model.pt"]] * 100, every=1))
    gang.after(20.8, lambda: gang.lose(gang.pods[0]))
    assert after_the_end(gang) in [("model.pt", of_save(n, "model.pt")) for n in (17, 18)]


def test_a_script_that_deletes_before_it_saves_never_loses_its_last_checkpoint(gang):
    def script(folder, rank):
        yield from write(folder / "notes.bin", "")
        yield from write(folder / "step-1/model.pt", "[1]")
        yield 10
        shutil.rmtree(folder / "step-1")
        yield FOREVER

    gang.start(script, keep=1)
    assert after_a_stop(gang, 60)[1]["step-1/model.pt"] == "[1]"


def test_a_best_model_and_settings_are_not_expected_of_every_save(gang):
    pair = ["model.pt", "optimizer.pt"]
    gang.start(saving(["config.json", *pair, "best.pt"], pair))
    assert after_a_stop(gang, 16.5)[1] == of_save(1, "config.json", "best.pt") | of_save(2, *pair)


def test_a_save_with_fewer_files_is_doubted_once_and_then_known(gang):
    saves = [["model.pt", "extra.pt"], ["model.pt"], ["model.pt"]]
    gang.start(saving(*saves))
    gang.run(22)
    assert gang.restored()[1]["model.pt"] == b"[1]"
    assert after_a_stop(gang, 3)[1]["model.pt"] == "[3]"


def test_a_file_that_is_also_written_at_the_start_does_not_shift_the_saves(gang):
    save = ["model.pt", 0.5, "state.json"]
    gang.start(saving(["state.json"], save, save, ["model.pt", FOREVER]))
    assert after_a_stop(gang, 60)[1] == of_save(3, "model.pt", "state.json")


def test_a_progress_file_does_not_push_real_checkpoints_out(gang):
    def script(folder, rank):
        for step in range(1, 30):
            yield 1
            yield from write(folder / "progress.json", f"[{step}]")
            if step % 10 == 0:
                yield from write(folder / "model.pt", str(step) * 1000)
        yield FOREVER

    gang.start(script)
    assert after_a_stop(gang, 40)[1] == {"progress.json": "[29]", "model.pt": "20" * 1000}
    assert gang.restored(str(gang.catalog.numbers()[1]))[1]["model.pt"] == b"10" * 1000


@pytest.mark.parametrize("pods", [1, 2])
def test_a_marker_makes_even_a_first_save_wait_for_it(gang, pods):
    shards = [(rank, f"part{rank}") for rank in range(pods)]
    gang.start(saving([*shards, 30, "second", "a.done"], [*shards, "second"]), pods=pods, marker="*.done")
    gang.run(30)
    assert gang.catalog.numbers() == []
    assert after_a_stop(gang, 60)[1] == of_save(1, *(name for _, name in shards), "second", "a.done")


def test_following_the_advice_for_a_save_that_is_doubted_stores_it(gang):
    saves = saving(["model.pt", "extra.pt", "DONE"], ["model.pt", "DONE"])
    gang.start(saves)
    assert after_a_stop(gang, 30)[1]["model.pt"] == "[1]"
    assert gang.pods[0].role.problem == (
        "The latest save is not stored, because master-0 has not written extra.pt, which came with these files "
        "before. If it was whole, name the file that each save writes last in checkpoint.marker."
    )
    gang.start(saves, marker="DONE")
    assert after_a_stop(gang, 30)[1]["model.pt"] == "[2]"


def dcp(folder, pods, metadata=True):
    def save(top, rank, number):
        yield 6 * rank
        yield from write(top / folder / f"__{rank}_0.distcp", f"[{number}]")
        yield BARRIER
        if rank == 0 and metadata:
            yield from write(
                top / folder / ".metadata", " ".join(f"__{n}_0.distcp" for n in range(pods)), rename=True
            )

    return save


@pytest.mark.parametrize("second", ["ckpt", "other"], ids=["into the same folder", "into another"])
def test_a_distributed_checkpoint_needs_metadata_as_new_as_its_shards(gang, second):
    def script(folder, rank):
        yield from dcp("ckpt", 2)(folder, rank, 1)
        yield 10
        yield from dcp(second, 2, metadata=False)(folder, rank, 2)
        yield FOREVER

    gang.start(script, pods=2)
    gang.run(5.5)
    assert gang.catalog.numbers() == []
    path, found = after_a_stop(gang, 60)
    assert found.pop("ckpt/.metadata") and (path, found) == (
        "ckpt",
        of_save(1, "ckpt/__0_0.distcp", "ckpt/__1_0.distcp"),
    )


def lightning(step):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("archive/data.pkl", f"pytorch-lightning_version {step}")
    return content.getvalue()


def test_each_of_lightnings_files_is_a_checkpoint_and_half_a_copy_is_none(gang):
    def script(folder, rank):
        yield from write(folder / "version_0/hparams.yaml", "{}")
        yield from write(folder / "version_0/epoch=0-step=5.ckpt", lightning(5))
        yield from write(folder / "version_0/last.ckpt", lightning(5))
        yield 5
        yield from write(folder / "version_0/last.ckpt", lightning(10))
        yield 1
        yield from write(folder / "version_0/last.ckpt", lightning(15), seconds=FOREVER)

    gang.start(script)
    gang.run(10)
    gang.pods[0].end(137)
    gang.wind_down()
    ledger, found = gang.restored()
    assert (ledger.index.path, found["version_0/last.ckpt"]) == ("version_0/last.ckpt", lightning(10))


def test_a_safetensors_file_that_lacks_its_end_is_cut_short(gang):
    header = json.dumps({"w": {"dtype": "U8", "shape": [8], "data_offsets": [0, 8]}}).encode()
    whole = struct.pack("<Q", len(header)) + header + b"12345678"

    def script(folder, rank):
        yield from write(folder / "model.safetensors", whole)
        yield 5
        yield from write(folder / "model.safetensors", whole[:-1])
        yield FOREVER

    gang.start(script)
    assert after_a_stop(gang, 60)[1]["model.safetensors"].endswith("12345678")


def test_a_rank_that_is_killed_long_before_its_launcher_exits_leaves_no_torn_file(gang):
    def script(folder, rank):
        yield from write(folder / "model.bin", "1" * 100)
        yield 5
        yield from write(folder / "model.bin", "2" * 50)
        yield FOREVER

    gang.start(script)
    gang.after(35, lambda: gang.pods[0].end(1))
    assert after_the_end(gang)[1] == {"model.bin": "1" * 100}


@pytest.mark.parametrize("skew", [-300, 300])
def test_pods_whose_clocks_disagree_still_make_matching_sets(gang, skew):
    both = [(0, "rank0.pt"), (1, "rank1.pt")]
    gang.start(saving(both, both, both[:1], every=10), pods=2, skew=skew)
    assert after_a_stop(gang, 60)[1] == of_save(2, "rank0.pt", "rank1.pt")


def test_only_the_winner_of_a_clash_is_uploaded_and_an_unchanged_file_only_once(gang):
    def script(folder, rank):
        for step in (1, 2, 3):
            yield 5
            yield from write(folder / f"step-{step}/model.pt", f"step {step} of rank {rank}")
            yield from write(folder / f"step-{step}/frozen.pt", "never changes")
        yield FOREVER

    gang.start(script, pods=2)
    after_a_stop(gang, 25)
    assert sorted(gang.store.uploads) == [
        b"never changes",
        *(b"step %d of rank 0" % step for step in (1, 2, 3)),
    ]


@pytest.mark.parametrize(
    ("saved", "path"),
    [
        (["model.pt"], "model.pt"),
        (["model.pt", "state.json", "best.pt"], "model.pt"),
        (["model.pt", "optimizer.pt"], ""),
        (["last/model.pt", "last/state.json"], "last"),
        (["ckpt-5.index", "ckpt-5.data-00000-of-00001", "checkpoint"], ""),
        (["step_5/model/weights.safetensors", "step_5/state.json", "latest"], "step_5"),
        (["2026-01-01/step_5/model.pt"], "2026-01-01/step_5"),
        (["2026-01-01/ckpt_5.pt", "2026-01-01/samples/0.png"], "2026-01-01/ckpt_5.pt"),
        (["ckpt_5.pt", "samples/epoch_5/0.png"], "ckpt_5.pt"),
        (["500/state/array"], "500"),
        (["dcp/__0_0.distcp", "dcp/.metadata"], "dcp"),
        (["best.pt"], "best.pt"),
        (["step_4/model.pt", "step_4/optim.pt", "eval_4/predictions.pkl"], "step_4"),
        (["step_4/model.pt", "eval_4/predictions.pt"], "step_4"),
        (["epoch_4.pt", "val_preds_4.npy"], "epoch_4.pt"),
        (["backup/latest.weights.h5", "backup/training_metadata.json"], "backup"),
        (["last.pt", "epoch_5.pt"], "last.pt"),
        (["checkpoint.pth", "ema_weights.pth"], "checkpoint.pth"),
        (["epoch_3.pt", "interrupt.pt"], "interrupt.pt"),
        (["checkpoint_rank0.pt", "checkpoint_rank1.pt"], ""),
        (["checkpoint_0.pt", "checkpoint_1.pt"], ""),
        (["config.json", "tokenizer.json"], None),
    ],
)
def test_the_path_to_resume_from(saved, path):
    assert resume_path(saved) == path


def test_samples_written_after_a_restore_are_not_taken_for_the_checkpoint(gang):
    gang.start(saving(["step-1/model.pt"]))
    after_a_stop(gang, 20)
    gang.start(saving(["samples/epoch_2/0.png"]))
    assert after_a_stop(gang, 20) == ("step-1", of_save(1, "step-1/model.pt", "samples/epoch_2/0.png"))


def test_saves_in_an_unknown_format_count_beside_a_file_of_tensors(gang):
    gang.start(saving(["cache.npy"], ["100/state"], ["200/state"], ["300/state"]))
    assert after_a_stop(gang, 40)[0] == "300"
    assert [gang.catalog.read(number).path for number in gang.catalog.numbers()] == ["300", "200"]


def test_a_script_that_resumes_from_a_file_is_never_given_a_folder(gang):
    gang.start(saving(["net.pt"], ["net.pt", "ema.pt"]))
    assert after_a_stop(gang, 30) == ("net.pt", of_save(2, "net.pt", "ema.pt"))


@pytest.mark.parametrize("names", [["model.pt", "done"], ["step-{}/model.pt", "step-{}/done"]])
def test_a_marker_that_never_comes_is_complained_of_until_it_is_corrected(gang, names):
    saves = saving(*([name.format(step) for name in names] for step in range(4)))
    gang.start(saves, marker="DONE")
    assert after_a_stop(gang, 40) == (None, {})
    assert gang.catalog.complaint() == (
        "Saves of attempt 1 were not stored, because no file is called DONE. Correct checkpoint.marker, or remove it."
    )
    gang.start(saves, marker="done")
    assert after_a_stop(gang, 40)[1] and gang.catalog.complaint() is None


def test_one_interrupted_save_is_nothing_to_complain_of(gang):
    gang.start(saving(["model.pt", "optimizer.pt"], ["model.pt"]))
    after_a_stop(gang, 40)
    assert gang.catalog.complaint() is None


@pytest.mark.parametrize(
    ("held", "output"),
    [
        (["model_epoch_9.pt", "model_epoch_10.pt", "metrics.json"], ["model_epoch_10.pt", "metrics.json"]),
        (["model_epoch_1.pt", "model.pt"], ["model.pt"]),
        (
            ["epoch_1.pt", "best_epoch_2.pt", "model_final_epoch3.pt"],
            ["best_epoch_2.pt", "model_final_epoch3.pt"],
        ),
    ],
)
def test_a_shared_folders_output_keeps_what_is_meant_as_the_model(tmp_path, held, output):
    left_out = checkpoints_among({name: tmp_path / name for name in held}, tmp_path, None)
    assert [name for name in held if name not in left_out] == output


def sharded(pods, pause=0):
    """One save in place, whose last rank may be late."""
    return [
        *((rank, f"rank{rank}.pt") for rank in range(pods - 1)),
        (pods - 1, pause),
        (pods - 1, f"rank{pods - 1}.pt"),
    ]


@pytest.mark.parametrize("says_its_size", [True, False])
def test_fewer_pods_do_not_wait_for_the_shards_of_those_that_are_gone(gang, says_its_size):
    gang.start(saving(*[sharded(4)] * 3), pods=4)
    after_a_stop(gang, 30)
    if not says_its_size:
        gang.catalog.write(replace(gang.restored()[0].index, pods=None))
    gang.start(saving(sharded(2)), pods=2)
    assert after_a_stop(gang, 15)[1] == of_save(1, "rank0.pt", "rank1.pt") | of_save(
        3, "rank2.pt", "rank3.pt"
    )


def test_more_pods_do_not_take_the_old_ones_shards_for_a_whole_save(gang):
    gang.start(saving(*[sharded(2)] * 3), pods=2)
    after_a_stop(gang, 30)
    gang.start(saving(sharded(3, pause=1.5)), pods=3)
    assert after_a_stop(gang, 9)[1] == of_save(3, "rank0.pt", "rank1.pt")


@pytest.mark.parametrize("pods", [1, 4])
def test_what_the_leader_alone_saves_is_still_known_at_another_size(gang, pods):
    gang.start(saving(*[["model.pt", "optimizer.pt"]] * 3), pods=2)
    after_a_stop(gang, 30)
    gang.start(saving(["model.pt", 20, "optimizer.pt"]), pods=pods)
    assert after_a_stop(gang, 20)[1] == of_save(3, "model.pt", "optimizer.pt")


@pytest.mark.parametrize("lost", [None, 0, 1])
def test_a_stop_is_in_vain_only_once_another_pod_has_fallen_silent(gang, lost):
    gang.start(saving(["model.pt"]), pods=3)
    gang.run(40)
    if lost is not None:
        gang.lose(gang.pods[lost])
    others = [pod for pod in gang.pods if not pod.lost]
    for pod in others:
        pod.tell_to_stop()
    gang.run(12)
    assert not any(pod.role.stops_in_vain for pod in others)
    gang.run(15)
    assert [pod.role.stops_in_vain for pod in others] == [lost is not None] * len(others)


@pytest.mark.parametrize(("last", "restored"), [(["new", "new"], "new"), (["new"], "old")])
def test_a_zip_that_a_stop_came_in_the_middle_of_stands_only_at_its_usual_size(gang, last, restored):
    def script(folder, rank):
        for parts in (["old", "old"], last):
            yield 8
            with zipfile.ZipFile(folder / "last.pt", "w") as archive:
                for number, part in enumerate(parts):
                    archive.writestr(str(number), part)
                    yield 1
        yield FOREVER

    gang.start(script)
    gang.after(18.5, gang.pods[0].tell_to_stop)
    gang.run(30)
    gang.pods[0].end(143)
    gang.wind_down()
    assert zipfile.ZipFile(io.BytesIO(gang.restored()[1]["last.pt"])).read("0").decode() == restored
