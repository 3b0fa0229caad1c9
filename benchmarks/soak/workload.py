"""The runs of a soak. Their parameters tell the pretend trainer how each attempt is to end."""

import itertools
import random
from dataclasses import dataclass
from functools import partial

from rig.stage import NODE
from soak import sweeps
from soak.queues import LIMITED, QUEUED, SHARED_QUEUE, URGENT
from trainingrun.sandbox.kube import Object

NAMESPACES = ("red", "green", "blue")
S3_SECRET = "s3"
GATE = 0.9
CHAMPION = "champion"
_LEAGUES = ("league-a", "league-b")
_GATES = [{"metric": "accuracy", "min": GATE}]
_ENGINES = ("TrainingOperator", "Job", "Trainer")
# Which pod of two has exited with 0 when the queue takes the job back.
ENDED_FIRST = ("neither", "worker", "leader")
# Out of twenty.
_MIX = {
    "plain": 3,
    "registered": 3,
    "gated": 1,
    "retried": 2,
    "hopeless": 1,
    "starved": 1,
    "evicted": 2,
    "cancelled": 1,
    "deleted": 1,
    "stored": 2,
    "pipeline": 1,
    "broken-pipeline": 1,
    "sweep": 1,
}


@dataclass(frozen=True)
class Submission:
    kind: str
    namespace: str
    name: str
    spec: Object
    # For a run that is to be preempted. The two have a queue to themselves, named after the victim.
    preemptor: "Submission | None" = None


def workload(count: int, chance: random.Random, storage: Object) -> list[Submission]:
    kinds = list(itertools.islice(itertools.cycle(k for k, n in _MIX.items() for _ in range(n)), count))
    kinds += ["challenger"] * (count // 8)
    chance.shuffle(kinds)
    runs = [_submission(kind, index, chance, storage) for index, kind in enumerate(kinds)]
    for index in range(count // 40):
        # Kubeflow's job succeeds with its leader, which would leave nothing to preempt.
        last = chance.choice(_ENGINES[1:])
        engines = [*chance.sample([each for each in _ENGINES if each != last], 2), last]
        for engine, first in zip(engines, ENDED_FIRST, strict=True):
            # Early, because each has two more rounds to go.
            runs.insert(chance.randrange(len(runs) // 2), _victim(index, engine, first, chance))
        name = f"{sweeps.KIND}-{index}"
        spec = _placed(chance) | _trains(chance, "ok") | _judged(name) | sweeps.bayesian(chance)
        runs.insert(0, Submission(sweeps.KIND, chance.choice(NAMESPACES), name, spec))
    return runs


def _submission(kind: str, index: int, chance: random.Random, storage: Object) -> Submission:
    name = f"{kind}-{index}"
    spec = _spec(kind, name, chance, storage)
    match index % 6:
        case 0:
            return Submission(kind, QUEUED, name, _in_queue(spec, SHARED_QUEUE))
        case 1:
            return Submission(kind, LIMITED, name, spec | {"gpu": {"count": 1}})
    return Submission(kind, chance.choice(NAMESPACES), name, spec)


def _in_queue(spec: Object, queue: str) -> Object:
    # TensorFlow's roles are a Job each on that engine, which a queue would not admit together.
    one_job = {"framework": "PyTorch"} if spec["engine"] == "Job" else {}
    return spec | one_job | {"gpu": {"count": 1}, "placement": {"queueName": queue}}


def _victim(index: int, engine: str, ended_first: str, chance: random.Random) -> Submission:
    name = f"preempted-{ended_first}-{index}"
    spec = _placed(chance) | _trains(chance, "ok") | _judged(name) | {"engine": engine, "nodes": 2}
    spec["parameters"]["endedFirst"] = ended_first
    # A run whose leader has succeeded must leave the queue, and its preemptor stays until it has had time to.
    urgent = _placed(chance) | _trains(chance, "hang" if ended_first == "leader" else "ok")
    urgent |= {"nodes": 2, "jobMetadata": {"labels": {"kueue.x-k8s.io/priority-class": URGENT}}}
    preemptor = Submission("urgent", QUEUED, f"urgent-{ended_first}-{index}", _in_queue(urgent, name))
    return Submission("preempted", QUEUED, name, _in_queue(spec, name), preemptor)


def _judged(name: str) -> Object:
    return {"gates": _GATES, "register": {"name": name, "alias": "best"}}


def challenger(chance: random.Random, *endings: str) -> Object:
    """One of many that register one model, from any namespace. Some fail the gate."""
    register = {"name": chance.choice(_LEAGUES), "alias": CHAMPION, "ifBetter": {"metric": "accuracy"}}
    trains = _trains(chance, *endings, accuracy=round(chance.uniform(0.89, 0.99), 4))
    return _placed(chance) | trains | {"gates": _GATES, "register": register}


def _trains(chance: random.Random, *endings: str, accuracy: float = 0) -> Object:
    accuracy = accuracy or round(chance.uniform(0.91, 0.98), 4)
    seconds = round(chance.uniform(0.2, 3), 1)
    return {"parameters": {"endings": ",".join(endings), "accuracy": accuracy, "seconds": seconds}}


def _spec(kind: str, name: str, chance: random.Random, storage: Object) -> Object:
    if kind == "challenger":
        return challenger(chance, *chance.choice([["ok"], ["evict", "ok"]]))
    trains = partial(_trains, chance)
    judged = _judged(name)
    once_more = {"retry": {"maxFailures": 1}}
    diamond = [
        {"name": "load"},
        {"name": "left", "after": ["load"]} | trains("crash" if kind == "broken-pipeline" else "ok"),
        {"name": "right", "after": ["load"]} | trains("evict", "ok"),
        {"name": "join", "after": ["left", "right"]},
    ]
    grid = {
        "parameters": [{"name": "accuracy", "values": chance.sample([0.5, 0.92, 0.94, 0.96], 4)}],
        "objective": {"metric": "accuracy"},
        "parallelism": 2,
    }
    own = {
        "plain": trains("ok"),
        "registered": trains("ok") | judged,
        "gated": trains("crash", "ok", accuracy=0.6) | judged | once_more,
        "retried": trains("crash", "ok") | judged | once_more,
        "hopeless": trains("crash") | judged | once_more,
        "starved": trains("oom"),
        "evicted": trains("evict", "ok") | judged,
        "cancelled": trains("hang"),
        "deleted": trains("hang"),
        "stored": trains("ok") | {"storage": storage, "retry": {"maxFailures": 3}, "nodes": 1},
        "pipeline": trains("ok") | judged | {"steps": diamond, "nodes": 1},
        "broken-pipeline": trains("ok") | judged | {"steps": diamond, "nodes": 1},
        "sweep": trains("ok") | judged | {"sweep": grid, "nodes": 1},
    }[kind]
    return _placed(chance) | own


def _placed(chance: random.Random) -> Object:
    return {
        "image": "trainingrun/trainer",
        "command": ["python", "train.py"],
        "framework": chance.choice(["PyTorch", "PyTorch", "TensorFlow"]),
        "engine": chance.choice(_ENGINES),
        "nodes": chance.choice([1, 1, 2]),
        "tracking": {"runPolicy": chance.choice(["Discover", "Discover", "Create"])},
        "podTemplate": {"spec": {"nodeName": NODE}},
    }
