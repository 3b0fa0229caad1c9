"""The lifecycle under any order of edits, pod events, stale reads and crashes between two writes."""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from harness.world import TRACKING, World
from trainingrun.api.hashes import spec_hashes
from trainingrun.api.names import LABEL_ATTEMPT
from trainingrun.lifecycle.attempt.monitor import FAILURES

PICK = st.integers(0, 5)
EDITS = st.sampled_from(
    [
        {"rerun": "1"},
        {"rerun": "2"},
        {"sharedMemory": "1Gi"},
        {"sharedMemory": "2Gi"},
        {"sharedMemory": "invalid"},
        {"suspend": True},
        {"suspend": None},
        {"cancel": True},
        {"cancel": None},
        {"updatePolicy": "Restart"},
        {"gates": [{"metric": "accuracy", "min": 0.5}]},
        {"gates": [{"metric": "accuracy", "min": 0.99}]},
        {"register": {"name": "model"}},
        {"cleanupAfter": "10s"},
        {"timeout": "5m"},
    ]
)


def attempt_of(thing):
    return int(thing["metadata"]["labels"][LABEL_ATTEMPT])


class Lifecycle(RuleBasedStateMachine):
    @initialize(
        engine=st.sampled_from(["TrainingOperator", "Job", "Trainer"]),
        nodes=st.integers(1, 2),
        failures=st.integers(0, 2),
        disruptions=st.integers(0, 2),
        running=st.booleans(),
    )
    def apply(self, engine, nodes, failures, disruptions, running):
        self.budget = {"maxFailures": failures, "maxDisruptions": disruptions}
        self.world = World(engine=engine, nodes=nodes, retry=self.budget, **TRACKING)
        self.world.metrics = {"accuracy": 0.9}
        # Attempts whose pods all ended well and stayed to be seen, with the revision's hash.
        self.successes = {}
        if running:
            self.world.train()

    def pick(self, number, *phases):
        pods = [pod for pod in self.world.pods.values() if pod["status"]["phase"] in phases]
        return pods[number % len(pods)] if pods else None

    def recorded(self):
        """A job that comes and goes entirely before its UID is stored leaves no trace to judge by."""
        return "uid" in self.world.status.get("job", {})

    @rule(fields=EDITS)
    def edit(self, fields):
        self.world.edit(**fields)

    @rule(crash_after=st.none() | st.integers(0, 3))
    def turn(self, crash_after):
        self.world.turn(crash_after)

    @rule(watch=st.sampled_from(["run", "jobs", "pods"]), count=st.none() | st.integers(1, 2))
    def deliver_then_turn(self, watch, count):
        self.world.deliver(watch, count)
        self.world.turn()

    @rule()
    def catch_up(self):
        self.world.settle()

    @rule(seconds=st.sampled_from([1, 30, 400]))
    def wait(self, seconds):
        self.world.wait(seconds)

    @rule()
    def kubelets(self):
        self.world.run_kubelets()

    @rule(number=PICK, code=st.sampled_from([0, 0, 1, 137]))
    def exit(self, number, code):
        if pod := self.pick(number, "Running"):
            self.world.wait(1)
            self.world.exit(pod, code)

    @rule(fields=EDITS)
    def edit_while_a_success_is_not_yet_in_the_cache(self, fields):
        self.world.wait(1)
        while pod := self.pick(0, "Running"):
            self.world.exit(pod, 0)
        self.a_success_is_never_trained_again_without_an_edit()
        self.world.edit(**fields)
        self.world.deliver("run")
        self.world.turn()

    @precondition(recorded)
    @rule(number=PICK, how=st.sampled_from(["evict", "delete", "vanish", "replace"]))
    def disrupt(self, number, how):
        if pod := self.pick(number, "Pending", "Running"):
            self.successes[attempt_of(pod)] = None
            if how in ("evict", "delete"):
                self.world.delete(pod, evicted=how == "evict")
            else:
                # Either engine counts the loss; only Kubeflow may miss it and make the pod again.
                job = next((j for j in self.world.jobs.values() if attempt_of(j) == attempt_of(pod)), None)
                if job and (how == "vanish" or job["kind"] != "PyTorchJob"):
                    job["status"] = {"conditions": [{"type": "Failed", "status": "True"}]}
                    self.world.changed(job)
                self.world.replace_pod(pod)

    @precondition(lambda self: self.world.run["spec"]["engine"] != "TrainingOperator")
    @rule(number=PICK, starts=st.booleans(), code=st.sampled_from([0, 143]))
    def a_twin_comes_and_goes(self, number, starts, code):
        if (pod := self.pick(number, "Pending", "Running")) and "deletionTimestamp" not in pod["metadata"]:
            twin = self.world.double(pod)
            if starts:
                self.world.start(twin)
            self.world.delete(twin)
            if starts:
                self.world.exit(twin, code)
            self.world.remove(twin)

    @precondition(lambda self: self.world.jobs and self.recorded())
    @rule()
    def delete_job(self):
        job = next(iter(self.world.jobs.values()))
        self.successes[attempt_of(job)] = None
        self.world.remove(job)

    @invariant()
    def never_two_live_attempts(self):
        live = [pod for pod in self.world.pods.values() if pod["status"]["phase"] in ("Pending", "Running")]
        assert len({attempt_of(thing) for thing in (*live, *self.world.jobs.values())}) <= 1

    @invariant()
    def no_attempt_number_is_reused(self):
        numbers = [number for number, _ in self.world.created]
        assert numbers == sorted(set(numbers))

    @invariant()
    def budgets_are_exact(self):
        """Recounted from the stored outcomes and the Events, which are all that a user could check."""
        outcomes = {}
        for status in self.world.stored:
            outcome = status.get("current", {}).get("outcome")
            if outcome:
                outcomes.setdefault(status["attempt"], outcome["reason"])
        for attempt, reason in outcomes.items():
            if reason == "Cancelled":
                # An attempt that ends in the turn that also sees the cancel leaves only its Event.
                charged = (
                    each for each in self.world.announced.get(attempt, ()) if each in (*FAILURES, "Disrupted")
                )
                outcomes[attempt] = next(charged, reason)
        status, since = self.world.status, self.fresh_budget_at()
        counted = Counter(reason for attempt, reason in outcomes.items() if attempt > since)
        for entry in status.get("history", []):
            if entry["attempt"] > since and entry["attempt"] not in outcomes:
                counted[entry["reason"]] += 1
        failures, disruptions = sum(counted[reason] for reason in FAILURES), counted["Disrupted"]
        assert (status.get("failures", 0), status.get("disruptions", 0)) == (failures, disruptions)
        over = failures - self.budget["maxFailures"], disruptions - self.budget["maxDisruptions"]
        assert max(over) <= 1
        if status.get("reason") in (*FAILURES, "Disrupted"):
            assert max(over) == 1
        if status.get("reason") in ("Training", "BackingOff"):
            assert max(over) <= 0

    def fresh_budget_at(self):
        """The last attempt before the edit that the status now stands on."""
        since, before = 0, {}
        for status in self.world.stored:
            # A timeout takes a waiting edit with it, so that the edit starts nothing.
            keys = ("revision",) if status["reason"] == "TimedOut" else ("revision", "runtimeHash")
            if any(status.get(key) != before.get(key) for key in keys):
                since = before.get("attempt", 0)
            before = status
        return since

    @invariant()
    def a_success_is_never_trained_again_without_an_edit(self):
        world = self.world
        pods = list(world.pods.values())
        whole = (
            len(pods) == world.run["spec"]["nodes"] and world.status.get("current", {}).get("outcome") is None
        )
        if whole and all(
            p["status"]["phase"] == "Succeeded" and "deletionTimestamp" not in p["metadata"] for p in pods
        ):
            self.successes.setdefault(attempt_of(pods[0]), world.status["revision"])
        reported = [
            s for s in world.stored if s.get("current", {}).get("outcome", {}).get("reason") == "Completed"
        ]
        for attempt, revision in [
            *self.successes.items(),
            *((s["attempt"], s["revision"]) for s in reported),
        ]:
            if revision and (self.successes.get(attempt) or reported):
                assert all(later > revision for number, later in world.created if number > attempt)
        if self.successes.get(world.status.get("attempt")):
            assert world.status.get("current", {}).get("outcome", {}).get("reason") in (None, "Completed")

    @invariant()
    def a_new_revision_needs_a_new_hash(self):
        hashes = {
            status["revision"]: status["specHash"] for status in self.world.stored if "revision" in status
        }
        assert all(hashes[number] != hashes.get(number + 1) for number in hashes)

    def teardown(self):
        """Left alone with a cluster that works, every run comes to rest."""
        if not (world := getattr(self, "world", None)):
            return
        for _ in range(12):
            world.settle()
            world.run_kubelets()
            world.wait(1)
            for pod in world.pods.values():
                if pod["status"]["phase"] == "Running":
                    world.exit(pod, 0)
            plan = world.settle()
            self.never_two_live_attempts()
            if world.status["phase"] in ("Succeeded", "Failed", "Suspended") and plan.wake_after is None:
                break
            world.wait(400)
        else:
            raise AssertionError(f"still {world.status['phase']}: {world.status['message']}")
        world.run_kubelets()
        plan = world.settle()
        assert not plan.actions and not plan.tasks and plan.follow is None
        assert world.status["observedGeneration"] == world.run["metadata"]["generation"]
        if world.status["phase"] == "Succeeded":
            assert world.status["specHash"] == spec_hashes(world.run["spec"])[0]
        assert len(world.versions) <= world.status.get("revision", 0)


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(max_examples=150, stateful_step_count=50)
