"""A Katib Experiment becomes a sweep whose trials get the command that Katib would have given them."""

import json
import os
import subprocess

import pytest
import yaml

from harness.conversions import converted, outcomes_of_wrong_types
from trainingrun.api.errors import InvalidSpec
from trainingrun.cli.main import main
from trainingrun.convert.run import convert
from trainingrun.expand import offline

RATE, OPTIMIZER = "${trialParameters.rate}", "${trialParameters.optimizer}"
COMMAND = ["python", "train.py", f"--learning-rate={RATE}", "--epochs=2", f"--optimizer={OPTIMIZER}"]


def parameter(name: str, kind: str, **space) -> dict:
    return {"name": name, "parameterType": kind, "feasibleSpace": space}


def pod(name: str = "main", **container) -> dict:
    return {"spec": {"containers": [{"name": name, "image": "trainer", "command": COMMAND} | container]}}


def job(**container) -> dict:
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "spec": {"backoffLimit": 0, "template": pod(**container)},
    }


def algorithm(name: str, **settings: str) -> dict:
    return {
        "algorithmName": name,
        "algorithmSettings": [{"name": k, "value": v} for k, v in settings.items()],
    }


def experiment(trial: dict | None = None, template: dict | None = None, **spec) -> dict:
    references = [{"name": "rate", "reference": "lr"}, {"name": "optimizer", "reference": "opt"}]
    source = {"primaryContainerName": "main", "trialParameters": references, "trialSpec": trial or job()}
    return {
        "apiVersion": "kubeflow.org/v1beta1",
        "kind": "Experiment",
        "metadata": {"name": "tune", "namespace": "vision"},
        "spec": {
            "objective": {"type": "minimize", "objectiveMetricName": "loss"},
            "algorithm": algorithm("random"),
            "maxTrialCount": 12,
            "parameters": [
                parameter("lr", "double", min="1e-4", max="0.1", distribution="logUniform"),
                parameter("opt", "categorical", list=["sgd", "adam"]),
            ],
            "trialTemplate": source | (template or {}),
        }
        | spec,
    }


def test_an_experiment_becomes_a_sweep_that_validates(tmp_path, capsys):
    objective = {"type": "maximize", "objectiveMetricName": "accuracy", "goal": 0.99}
    given = experiment(
        objective=objective,
        algorithm=algorithm("tpe", random_state="7"),
        earlyStopping=algorithm("medianstop", start_step="5"),
        maxFailedTrialCount=3,
    )
    (file := tmp_path / "run.yaml").write_text(yaml.safe_dump(given))
    assert main(["convert", str(file)]) == 0
    out, err = capsys.readouterr()
    assert "The script must call mlflow.log_metric('accuracy'" in err
    assert yaml.safe_load(out)["metadata"] == given["metadata"]
    assert yaml.safe_load(out)["spec"] == {
        "image": "trainer",
        "command": ["python", "train.py", "--epochs=2"],
        "sweep": {
            "strategy": "Bayesian",
            "parameters": [
                {"name": "learning-rate", "min": 0.0001, "max": 0.1, "scale": "Log"},
                {"name": "optimizer", "values": ["sgd", "adam"]},
            ],
            "objective": {"metric": "accuracy", "direction": "Maximize", "aggregate": "Max", "goal": 0.99},
            "earlyStopping": {"rule": "Median", "minSteps": 5},
            "maxTrials": 12,
            "parallelism": 3,
            "maxFailedTrials": 2,
            "seed": 7,
        },
    }
    file.write_text(out)
    assert main(["validate", "--strict", str(file)]) == 0


def test_ranges_keep_their_type_and_step_and_listed_values_their_spelling():
    parameters = [
        parameter("lr", "int", min="16", max="64", step="16"),
        parameter("opt", "discrete", list=["1", "0.5", "0.10", "007", "1e3", "nan", "no"]),
    ]
    spec, _ = converted(experiment(parameters=parameters, algorithm=algorithm("grid"), maxTrialCount=None))
    assert spec["sweep"]["parameters"] == [
        {"name": "learning-rate", "type": "Integer", "min": 16, "max": 64, "step": 16},
        {"name": "optimizer", "values": [1, 0.5, "0.10", "007", "1e3", "nan", "no"]},
    ]


ROLE = {"restartPolicy": "Never"}
TRIALS = {
    "PyTorchJob": {"pytorchReplicaSpecs": {key: ROLE | {"template": pod()} for key in ("Master", "Worker")}},
    "TFJob": {"tfReplicaSpecs": {"Worker": ROLE | {"replicas": 2, "template": pod()}}},
    "TrainJob": {
        "runtimeRef": {"name": "torch"},
        "trainer": {"image": "trainer", "command": COMMAND, "numNodes": 2},
    },
}


@pytest.mark.parametrize("kind", TRIALS)
def test_a_distributed_trial_keeps_its_nodes_its_queue_and_its_priority(kind):
    labels = {"kueue.x-k8s.io/queue-name": "research", "kueue.x-k8s.io/priority-class": "low"}
    spec, _ = converted(experiment({"kind": kind, "metadata": {"labels": labels}, "spec": TRIALS[kind]}))
    assert (spec["nodes"], spec["command"]) == (2, ["python", "train.py", "--epochs=2"])
    assert spec["placement"] == {"queueName": "research"}
    assert spec["jobMetadata"] == {"labels": {"kueue.x-k8s.io/priority-class": "low"}}


AWKWARD = 'it\'s $HOME; a "b" *'


@pytest.mark.parametrize(
    ("words", "value", "style", "expected"),
    [
        ([f"--lr={RATE}", f"--o={OPTIMIZER}"], AWKWARD, "Flags", ["--lr=0.5", f"--o={AWKWARD}"]),
        (
            ["--lr", RATE, "--x", "1", "--o", OPTIMIZER],
            "sgd",
            "Spaced",
            ["--x", "1", "--lr", "0.5", "--o", "sgd"],
        ),
        ([f"optim.lr={RATE}", f"+o={OPTIMIZER}"], "sgd", "Hydra", ["+o=sgd", "optim.lr=0.5"]),
        ([f"lr={RATE}", f"o={OPTIMIZER}"], "[1,2]", "sh", ["lr=0.5", "o=[1,2]"]),
        ([RATE, "", OPTIMIZER, "don't"], AWKWARD, "sh", ["0.5", "", AWKWARD, "don't"]),
        ([f"--lr={RATE}", f"--o={OPTIMIZER}", "fit"], "sgd", "sh", ["--lr=0.5", "--o=sgd", "fit"]),
        (
            [f"--a={RATE}", "--b", "x.py", f"--o={OPTIMIZER}"],
            "sgd",
            "sh",
            ["--a=0.5", "--b", "x.py", "--o=sgd"],
        ),
        ([f"--lr={RATE}", f"--out=/{OPTIMIZER}/{RATE}"], "sgd", "sh", ["--lr=0.5", "--out=/sgd/0.5"]),
    ],
)
def test_a_trial_starts_with_its_values_in_place(words, value, style, expected):
    spec, printed = start_first_trial(job(command=["printf", "%s\\n"], args=words), value)
    assert printed == expected
    assert ("sh" if spec["command"][0] == "sh" else spec.get("parameterStyle", "Flags")) == style


def test_values_reach_variables_and_whatever_refers_to_those():
    env = {"QUOTE": "'", "LR": RATE, "OUT": f"/$(LR)/{OPTIMIZER}", "COPY": "$(OUT)"}
    command = ["sh", "-c", 'printf "%s\\n" "$COPY" "$@"', "sh", "$(LR)$(QUOTE)", "$$(LR)"]
    trial = job(command=command, env=[{"name": name, "value": value} for name, value in env.items()])
    assert start_first_trial(trial, AWKWARD)[1] == [f"/0.5/{AWKWARD}", "0.5'", "$(LR)"]


def start_first_trial(trial: dict, optimizer: str) -> tuple[dict, list[str]]:
    parameters = [
        parameter("lr", "discrete", list=["0.5"]),
        parameter("opt", "categorical", list=[optimizer]),
    ]
    run = convert(experiment(trial, parameters=parameters)).run
    assert offline.warnings(run) == []
    child = offline.render(run)[0]
    child["spec"]["engine"] = "Job"
    trainer = offline.render(child)[0]["spec"]["template"]["spec"]["containers"][0]
    # The kubelet halves `$$`, and no `$(NAME)` is left here for it to expand.
    words = [word.replace("$$", "$") for word in (*trainer["command"], *trainer["args"])]
    env = {each["name"]: each["value"] for each in run["spec"].get("env", [])} | {"PATH": os.environ["PATH"]}
    return run["spec"], subprocess.check_output(words, env=env, text=True).splitlines()


def test_facts_about_the_trial_are_filled_in():
    given = experiment(job(args=["--as=${trialParameters.n}.${trialParameters.ns}.${trialParameters.team}"]))
    template = given["spec"]["trialTemplate"]
    template["trialSpec"]["metadata"] = {"labels": {"team": "vision"}}
    facts = {"n": "Name", "ns": "Namespace", "team": "Labels[team]"}
    template["trialParameters"] += [{"name": k, "reference": f"${{trialSpec.{v}}}"} for k, v in facts.items()]
    spec, _ = converted(given)
    assert spec["args"] == ["--as=$(TRAININGRUN_NAME).$(POD_NAMESPACE).vision"]
    assert spec["env"] == [
        {"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}
    ]


IN_CONFIG_MAP = {"trialSpec": None, "configMap": {"configMapName": "trials", "templatePath": "job.yaml"}}


def config_map(text: str) -> dict:
    return {
        "kind": "ConfigMap",
        "metadata": {"name": "trials", "namespace": "vision"},
        "data": {"job.yaml": text},
    }


def test_a_template_in_a_config_map_of_the_input_is_used():
    given = experiment(template=IN_CONFIG_MAP)
    assert converted(given, config_map(json.dumps(job()))) == converted(experiment())


def test_hyperbands_trials_get_the_whole_budget_and_are_halved():
    settings = algorithm("hyperband", resource_name="lr", r_l="27", eta="3")
    spec, notes = converted(experiment(algorithm=settings))
    assert spec["sweep"]["parameters"][0] == {"name": "learning-rate", "values": [27]}
    assert spec["sweep"]["earlyStopping"] == {"rule": "Halving"}
    assert "left out eta" in notes


def test_the_objectives_own_strategy_is_its_aggregate():
    strategies = [{"name": "loss", "value": "latest"}, {"name": "other", "value": "max"}]
    objective = {"type": "minimize", "objectiveMetricName": "loss", "metricStrategies": strategies}
    assert converted(experiment(objective=objective))[0]["sweep"]["objective"]["aggregate"] == "Last"


LISTED = [parameter(name, "discrete", list=["1", "2", "3", "4"]) for name in ("lr", "opt")]


@pytest.mark.parametrize(
    ("given", "note"),
    [
        (experiment(algorithm=algorithm("cmaes")), "TPE, not CMA-ES"),
        (experiment(algorithm=algorithm("tpe", n_startup_trials="3")), "left out n_startup_trials"),
        (experiment(algorithm=algorithm("grid"), parameters=LISTED), "first 12 of the grid's 16 points"),
        (experiment(maxTrialCount=None), "became maxTrials: 1000"),
        (experiment(parameters=[*LISTED, parameter("x", "int", min="1", max="2")]), "left out x"),
        (
            experiment(
                parameters=[parameter("lr", "double", min="0", max="1", distribution="normal"), LISTED[1]]
            ),
            "distribution: became a uniform one",
        ),
        (experiment(metricsCollectorSpec={"collector": {"kind": "File"}}), "has no File collector"),
        (experiment(earlyStopping=algorithm("custom")), "spec.earlyStopping: was left out"),
        (experiment(resumePolicy="FromVolume"), "spec.resumePolicy: was left out"),
        (experiment(template={"successCondition": "x"}), "trialTemplate.successCondition: was left out"),
        (
            experiment(job(args=["--token=hunter22"])),
            "trialSpec.spec.template.spec.containers[0].args[0]: looks",
        ),
    ],
)
def test_what_does_not_carry_over_is_reported(given, note):
    assert note in converted(given)[1]


WITH_SIDECAR = job()
WITH_SIDECAR["spec"]["template"]["spec"]["initContainers"] = [{"name": "fetch", "image": "x", "args": [RATE]}]


@pytest.mark.parametrize(
    ("documents", "error"),
    [
        ([experiment(algorithm=algorithm("pbt"))], "a sweep has nothing like pbt"),
        ([experiment(job() | {"kind": "MPIJob"})], "trialSpec.kind: cannot be converted"),
        ([experiment(job(image=f"x:{OPTIMIZER}"))], "containers[0].image: a sweep varies only"),
        ([experiment(WITH_SIDECAR)], "outside the main container"),
        ([experiment(job(args=["${trialParameters.typo}"]))], "typo is not among"),
        ([experiment(job(command=[], args=[RATE]))], "needs a `command`"),
        ([experiment(job(command=["true"]))], "all trials would be the same"),
        ([experiment(parameters=[parameter("lr", "double", min="0,1", max="1")])], "min: must be a number"),
        ([experiment(parameters=LISTED[:1])], "reference: names no parameter"),
        ([experiment(template=IN_CONFIG_MAP)], "kubectl get configmap trials -n vision"),
        ([experiment(template=IN_CONFIG_MAP), config_map("{")], "data.job.yaml: is not valid YAML"),
        ([experiment() | {"apiVersion": "kubeflow.org/v1alpha3"}], "only kubeflow.org/v1beta1"),
    ],
)
def test_what_cannot_be_a_sweep_is_refused_with_the_cause(documents, error):
    with pytest.raises(InvalidSpec) as refused:
        convert(documents[0], documents)
    assert error in str(refused.value)


def test_a_plain_job_and_another_projects_experiment_pass_through(tmp_path, capsys):
    documents = [job(), experiment() | {"apiVersion": "argoproj.io/v1alpha1"}]
    (file := tmp_path / "other.yaml").write_text(json.dumps({"kind": "List", "items": documents}))
    assert main(["convert", "-o", "json", str(file)]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["items"] == documents
    assert "here to convert" in err


def test_no_field_of_the_wrong_type_causes_a_traceback():
    trial = job(env=[{"name": "LR", "value": RATE}]) | {"metadata": {"labels": {"a": "b"}}}
    given = experiment(
        trial,
        algorithm=algorithm("hyperband", resource_name="lr", r_l="2"),
        earlyStopping=algorithm("medianstop", start_step="1"),
        metricsCollectorSpec={"collector": {"kind": "File"}, "source": {"fileSystemPath": {}}},
    )
    assert outcomes_of_wrong_types(given) == {"TrainingRun", "refused"}
