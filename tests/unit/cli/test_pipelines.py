"""The commands and Argo CD's scripts on pipelines, sweeps and remote runs, whose statuses the real lifecycle writes."""

import copy
import json
import re
from functools import partial
from types import SimpleNamespace

import pytest

from harness import argocd
from harness.world import TRACKING, World
from trainingrun.cli import cluster_options
from trainingrun.cli.commands.submit import _say_what_steps_keep
from trainingrun.cli.main import main
from trainingrun.cli.printers import local_progress, watch
from trainingrun.client import follow, runs
from trainingrun.client.cluster import Connection
from trainingrun.lifecycle import plan as plans
from trainingrun.lifecycle.decide import decide
from trainingrun.lifecycle.observed.run import Run
from trainingrun.lifecycle.observed.state import ObservedState

STEPS = [{"name": "load"}, {"name": "train", "after": ["load"]}, {"name": "test", "after": ["train"]}]
SWEEP = {
    "parameters": [{"name": "lr", "values": [0.1, 0.2, 0.3, 0.4]}],
    "objective": {"metric": "loss", "direction": "Minimize"},
}
CREATED = {"creationTimestamp": "2030-01-01T00:00:00Z"}


class Family(Connection):
    """A parent and its children in memory, served as the API server would."""

    def __init__(self, **spec):
        self.namespace, self.parent, self.children = "ns", World(**spec), {}
        self.parent.run["metadata"] |= CREATED
        self.settle()

    def settle(self):
        parent = self.parent
        for _ in range(4):
            known = {w.run["metadata"]["name"]: Run.from_json(w.run) for w in self.children.values()}
            seen = ObservedState(fresh=True, children=known.keys(), neighbour=known.get)
            parent.wait(5)
            plan = decide(Run.from_json(parent.run), seen, parent.settings, parent.now)
            parent.run["status"] = plan.status.to_json()
            for action in plan.actions:
                if isinstance(action, plans.ApplyChild):
                    self._apply(copy.deepcopy(action.body))

    def _apply(self, body):
        part = runs.RunView(body).part
        child = self.children.setdefault(part, World())
        generation = child.run["metadata"]["generation"] + 1
        child.run["metadata"] |= body["metadata"] | CREATED | {"uid": f"uid-{part}", "generation": generation}
        child.run["spec"] = body["spec"]
        child.restart()
        child.settle()

    def train(self, part, **metrics):
        self.children[part].metrics = metrics
        self.children[part].train()
        self.settle()

    def end(self, part, code=0, **metrics):
        self.train(part, **metrics)
        self.children[part].finish(code)
        self.settle()

    def send(self, method, path, /, labelSelector=None, **_):
        stored = [world.run for world in (self.parent, *self.children.values())]
        # Each world numbers its pods from the start.
        pods = [
            pod | {"metadata": pod["metadata"] | {"uid": f"{part}-{uid}"}}
            for part, world in self.children.items()
            for uid, pod in world.pods.items()
        ]
        kinds, last = {"trainingruns": stored, "pods": pods, "events": []}, path.rpartition("/")[2]
        if last not in kinds:
            return copy.deepcopy(next(run for run in stored if run["metadata"]["name"] == last))
        found = kinds[last]
        if labelSelector:
            key, values = re.split("=| in ", labelSelector)
            found = [
                o for o in found if o["metadata"].get("labels", {}).get(key) in values.strip("()").split(",")
            ]
        return {"metadata": {}, "items": copy.deepcopy(found)}

    def stream(self, path, **_):
        yield f"2030-01-01T00:00:00Z hello from {path.split('/')[-2].split('-')[1]}\n".encode()


@pytest.fixture
def cli(monkeypatch, capsys):
    def call(family, *words, meanwhile=(), status=0):
        """Each of `meanwhile` happens between two polls."""
        changes = iter(meanwhile)
        monkeypatch.setattr(follow, "time", SimpleNamespace(sleep=lambda _: next(changes)()))
        monkeypatch.setattr(cluster_options, "connect", lambda _: family)
        returned, (out, err) = main(list(words)), capsys.readouterr()
        assert returned == status, out + err
        return out, err

    return call


def refuse_image(family, part):
    child = family.children[part]
    child.make_pods()
    for pod in child.pods.values():
        child.set_state(pod, {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}})
    child.settle()
    family.settle()


def test_watch_prints_each_step_s_changes_and_the_evidence_of_the_failure(cli):
    family = Family(steps=STEPS)
    events = [partial(family.train, "load"), partial(family.end, "load"), partial(family.end, "train", 3)]
    out, _ = cli(family, "watch", "run", meanwhile=events, status=1)
    assert re.findall(r"run/(\w+ \w+)", out) == [
        *("load Pending", "load Running", "load Succeeded"),
        *("train Pending", "train Failed", "test Skipped"),
    ]
    assert "exit code 3" in out


def test_the_live_view_fits_the_terminal_and_keeps_the_best_and_the_running_trial(cli, monkeypatch):
    family = Family(sweep=SWEEP | {"parameters": [{"name": "n", "values": list(range(13))}]}, **TRACKING)
    for trial in range(12):
        family.end(f"trial-{trial}", loss=abs(trial - 10.0))
    family.train("trial-12")
    monkeypatch.setattr(watch, "on_terminal", lambda: True)
    monkeypatch.setenv("LINES", "16")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setenv("TERM", "xterm")
    out, _ = cli(family, "watch", "run", meanwhile=[partial(family.end, "trial-12", loss=5.0)])
    # Each frame starts by erasing the one before.
    frame = next(each for each in out.split("\x1b[2K") if "TRIAL" in each)
    assert frame.count("\n") < 16
    assert re.search(r"trial-10 \(best\) +Succeeded.* 10 +loss=0", frame)
    assert re.search(r"trial-12 +Running", frame)
    assert len(re.findall(r"-master-0 ", frame)) == 1
    assert re.search(r"Best trial +run-1-10-\w+ n=10", out)


def test_describe_names_the_step_that_waits_and_shows_only_its_pods(cli):
    family = Family(steps=STEPS)
    family.end("load")
    refuse_image(family, "train")
    out, _ = cli(family, "describe", "run")
    assert re.search(
        r"load +Succeeded.*\n +train +Pending +ImagePullFailed +run-train-.*\n +test +Pending\n", out
    )
    assert re.search(r"train waits\n  More: trainingrun describe run-train-\w+ -n ns\n", out)
    assert re.findall(r"run-(\w+)-\S+-master-0   ", out) == ["train"]


def test_describe_gives_a_failed_trial_s_evidence_and_outlasts_a_deleted_child(cli):
    family = Family(sweep=SWEEP, **TRACKING)
    family.end("trial-0", loss=0.5)
    family.end("trial-1", 3)
    del family.children["trial-0"]
    out, _ = cli(family, "describe", "run")
    assert re.search(
        r"trial-0 \(best\) +Succeeded +0.5 +0.1 +<deleted>\n +trial-1 +Failed +0.2 .* TrainerFailed\n", out
    )
    assert "trial-1 failed\n" in out
    assert "exit code 3" in out


def test_logs_follow_into_later_steps_and_print_each_line_once(cli):
    family = Family(steps=STEPS)
    family.end("load")
    events = [partial(family.train, "train"), partial(family.end, "train"), partial(family.end, "test")]
    expected = [f"[{step}/master-0] hello from {step}" for step in ("load", "train", "test")]
    assert sorted(cli(family, "logs", "-f", "run", meanwhile=events)[0].splitlines()) == sorted(expected)
    assert cli(family, "logs", "run")[0].splitlines() == expected


def test_logs_leave_out_a_step_that_an_edit_will_run_again(cli):
    family = Family(steps=STEPS)
    for step in ("load", "train", "test"):
        family.end(step)
    family.parent.edit(steps=[STEPS[0], STEPS[1] | {"args": ["new"]}, STEPS[2]])
    family.settle()
    out, _ = cli(family, "logs", "run")
    assert ("[load/" in out, "[test/" in out) == (True, False)


def test_logs_and_describe_say_where_a_run_on_another_cluster_is(cli):
    family = Family(steps=STEPS)
    family.end("load", 3)
    child = family.children["load"]
    child.pods.clear()
    child.status["remote"] = {"cluster": "cloud", "name": "there-1"}
    child.status["failure"]["logTail"] = "no room"
    for name in ("run", child.run["metadata"]["name"]):
        out, err = cli(family, "logs", name)
        assert "on cluster cloud" in err and "trainingrun logs there-1 --context" in err
        assert (out.count("no room"), "deleted" in err) == (1, False)
    assert "cloud, as TrainingRun there-1" in cli(family, "describe", name)[0]


def test_compare_takes_a_sweep_for_its_trials_with_the_best_first(cli):
    family = Family(sweep=SWEEP, **TRACKING)
    for trial, (code, loss) in enumerate([(0, 0.5), (1, 0.1), (0, 0.2), (0, 0.9)]):
        family.end(f"trial-{trial}", code, loss=loss)

    def rates(*flags):
        records = json.loads(cli(family, "compare", "run", "-o", "json", *flags)[0])
        return [record["parameters"]["lr"] for record in records]

    assert rates() == ["0.3", "0.1", "0.4", "0.2"]
    assert rates("--sort-by", "loss") == ["0.4", "0.1", "0.3", "0.2"]
    assert (
        "has no trials" in cli(Family(sweep=SWEEP, suspend=True, **TRACKING), "compare", "run", status=1)[1]
    )


def test_a_local_run_does_not_give_up_on_a_waiting_step_while_another_trains(monkeypatch, capsys):
    family = Family(steps=[{"name": "left"}, {"name": "right"}])
    family.train("left")
    refuse_image(family, "right")
    assert family.parent.status["reason"] in local_progress.STUCK
    clock, said = [0], []

    def sleep(_):
        clock[0] += 10
        if clock[0] == 100:
            family.end("left")

    monkeypatch.setattr(local_progress, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=sleep))
    follower = local_progress.Follower(family, kubectl=None, progress=said.append)
    [ended] = follower.follow([family.parent.run])
    assert [step["phase"] for step in ended["status"]["steps"]] == ["Succeeded", "Pending"]
    assert said[-1].startswith("Giving up")
    assert "hello from left" in capsys.readouterr().out


def test_submit_names_what_overrides_its_flags(capsys):
    steps = [
        {"name": "a", "code": {"requirements": ["x"]}, "parameters": None},
        {"name": "b", "code": {"uri": "s3://b/c.zip"}, "parameters": {"lr": 1}},
    ]
    for spec in ({"steps": steps}, {"sweep": SWEEP}):
        _say_what_steps_keep(spec, SimpleNamespace(code=".", parameter=[("lr", 2)]))
    assert capsys.readouterr().err.splitlines() == [
        "Step b keeps its own code, in place of --code.",
        "Step b keeps its own lr, in place of -p.",
        "The sweep varies lr, so -p does not set it.",
    ]


def test_argo_cd_waits_for_the_tear_down_of_a_failed_pipeline():
    family = Family(steps=[{"name": "train"}, {"name": "down", "after": ["train"], "when": "Always"}])
    family.end("train", 1)
    assert argocd.health(family.parent.run)["status"] == "Progressing"
    family.end("down")
    health = argocd.health(family.parent.run)
    assert (health["status"], "Step train failed" in health["message"]) == ("Degraded", True)
    family.parent.edit(**argocd.action_patch("rerun", family.parent.run))
    family.settle()
    assert [step["phase"] for step in family.parent.status["steps"]] == ["Pending", "Pending"]


def test_argo_cd_finds_a_sweep_healthy_despite_a_failed_trial():
    family = Family(sweep=SWEEP | {"maxTrials": 2}, suspend=True, **TRACKING)
    assert argocd.health(family.parent.run)["status"] == "Suspended"
    family.parent.edit(**argocd.action_patch("resume", family.parent.run))
    family.settle()
    family.end("trial-0", 1)
    assert argocd.health(family.parent.run)["status"] == "Progressing"
    family.end("trial-1", loss=0.5)
    assert argocd.health(family.parent.run)["status"] == "Healthy"


@pytest.mark.fault("C7")
def test_the_headline_the_first_trial_and_the_evidence_all_speak_of_one_trial(cli):
    family = Family(sweep=SWEEP, **TRACKING)
    for trial in range(4):
        family.end(f"trial-{trial}", 10 + trial)
    out, _ = cli(family, "describe", "run")
    assert "Every trial failed. Trial 3 " in out
    accounts = re.findall(r"trial-(\d) failed\n  TrainerFailed: .*?code\s+(\d+)", out, re.DOTALL)
    assert accounts == [("3", "13"), ("0", "10"), ("1", "11")]
    assert "... and 1 more with trouble" in out
    assert re.search(r"Last failure of trial-3\n  pod run-1-3-[^|]*?exit\s+code\s+13", out)


def test_a_warning_that_several_steps_have_is_shown_once(cli):
    family = Family(steps=STEPS)
    family.end("load")
    warning = {"field": "spec.gpu", "message": "One is \x1b[31midle."}
    family.parent.status["warnings"] = [warning]
    for child in family.children.values():
        child.status["warnings"] = [warning, {"field": "spec.checkpoint", "message": "Damaged."}]
    out, _ = cli(family, "describe", "run")
    assert "Warnings\n  spec.gpu: One is idle.\n  spec.checkpoint: Damaged.\n\n" in out
    out, _ = cli(family, "watch", "run", meanwhile=[partial(family.end, "train", 1)], status=1)
    assert out.count("Warning: spec.gpu: One is idle.") == 1


def test_describe_names_the_checkpoint_that_an_attempt_started_from(cli):
    family = Family(steps=STEPS)
    run = family.children["load"].run
    run["status"]["resumedFrom"] = "3 (checkpoint-20)"
    out, _ = cli(family, "describe", run["metadata"]["name"])
    assert re.search(r"Resumed from +checkpoint 3 \(checkpoint-20\)", out)


def test_describe_names_the_commits(cli):
    family = Family(steps=STEPS)
    run = family.children["load"].run
    run["status"]["commits"] = {"code": "a" * 40, "inputs.base": "b" * 40}
    out, _ = cli(family, "describe", run["metadata"]["name"])
    assert re.search(r"Commits +code a{12}, inputs.base b{12}\n", out)


def test_describe_shows_where_hung_ranks_stood_and_each_earlier_attempt_s_cause(cli):
    family = Family(steps=STEPS, retry={"maxFailures": 1})
    family.end("load", 7, loss=0.5)
    child = family.children["load"]
    child.wait(60)
    child.train()
    stacks = [
        {"ranks": "rank 1", "pod": "w", "stack": "load (data.py:3)", "logTail": "reading"},
        {"ranks": "ranks 0, 2", "pod": "m", "stack": "barrier (c10d.py:9)"},
    ]
    child.status["failure"] = {"pod": "m", "attempt": 2, "rank": 0, "stacks": stacks}
    out, _ = cli(family, "describe", child.run["metadata"]["name"])
    assert (
        "  pod m, attempt 2, rank 0\n  rank 1 (pod w):\n  | load (data.py:3)\n  Its log ends:\n  | reading\n"
        "  ranks 0, 2 (pod m):\n  | barrier (c10d.py:9)\n"
    ) in out
    assert re.search(
        r"TrainerFailed .*code 7.*\n  An attempt's log: trainingrun logs run-load-\w+ --attempt N", out
    )
