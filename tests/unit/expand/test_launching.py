"""What each pod's trainer is given: ranks, the variables that frameworks read, and parameters."""

import argparse
import json

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import example, given
from hypothesis import strategies as st

from harness.local_pods import manifest, pods, train, trainers
from trainingrun.api.errors import InvalidSpec
from trainingrun.cli import parameter_values
from trainingrun.errors import TrainingRunError
from trainingrun.expand.offline import render

ENGINES = ["TrainingOperator", "Job", "Trainer"]
STORAGE = {"uri": "s3://bucket"}


def leader(**spec):
    with trainers(**spec) as found:
        return found[0]


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def limits(name):
    return {"limits": {name: 1}}


def in_trainer(**fields):
    return {"spec": {"containers": [{"name": "trainer"} | fields]}}


@pytest.mark.fault("A1")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("nodes", [1, 2, 3])
@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", 'echo "$NODE_RANK $A $B $HEAD $PORT $0 $1"'],
        [
            "python",
            "-c",
            "import os, sys; print(*map(os.getenv, 'NODE_RANK A B HEAD PORT'.split()), *sys.argv[1:])",
        ],
    ],
    ids=["sh", "python"],
)
def test_references_to_the_wiring_expand_on_every_engine(tmp_path, engine, nodes, command):
    own = env(
        A="$(RANK)/$(WORLD_SIZE)",
        B="$(A),$(NODE_RANK),$$(RANK),$(HEAD)",
        HEAD="$(MASTER_ADDR)",
        PORT="$(MASTER_PORT)",
    )
    logs = train(
        tmp_path, engine=engine, nodes=nodes, command=command, args=["$(A)", "$(MASTER_PORT)"], env=own
    )
    port = logs[0].split()[-1]
    assert port.isdigit()
    assert logs == [
        f"{n} {n}/{nodes} {n}/{nodes},{n},$(RANK),$(HEAD) 127.0.0.1 {port} {n}/{nodes} {port}\n"
        for n in range(nodes)
    ]


def test_a_reference_follows_a_port_that_the_pod_template_moved():
    moved = in_trainer(ports=[{"name": "pytorchjob-port", "containerPort": 29500}])
    for pod, _ in pods(nodes=2, podTemplate=moved, env=env(PORT="$(MASTER_PORT)")):
        ports = [
            each["value"] for each in pod["spec"]["containers"][0]["env"] if each["name"] == "MASTER_PORT"
        ]
        assert ports == ["29500", "29500"]


@pytest.mark.parametrize("program", ["python", "/opt/bin/python3.12", "torchrun"])
def test_an_image_with_only_python_needs_no_other_program(program):
    with trainers(nodes=3, command=[program, "fit.py"]) as found:
        assert {each.words[0] for each in found} == {program}


def test_variables_that_double_each_other_are_refused_before_they_fill_memory():
    doubling = {f"V{n + 1}": f"$(V{n})$(V{n})" for n in range(60)}
    spec = {"nodes": 3, "command": ["sh"], "env": env(V0="$(RANK)", **doubling)}
    with pytest.raises(InvalidSpec, match="set engine: Job"):
        render(manifest(**spec))
    assert render(manifest(**spec, engine="Job"))


LIGHTNING = {"code": {"requirements": ["lightning>=2"]}}


@pytest.mark.fault("A1")
@pytest.mark.parametrize(
    ("spec", "local_rank", "use_cpu"),
    [
        ({"nodes": 1}, None, None),
        ({"nodes": 1, "command": ["torchrun", "--nproc-per-node=2", "fit.py"]}, None, "true"),
        ({}, "0", "true"),
        ({"gpu": {"count": 0}}, "0", "true"),
        ({"gpu": {}}, "0", None),
        ({"gpu": {}} | LIGHTNING, "0", None),
        (LIGHTNING, None, "true"),
        ({"gpu": {"count": 2}}, None, None),
        ({"resources": {"limits": {"amd.com/gpu": 2}}}, None, None),
        ({"podTemplate": in_trainer(resources={"limits": {"nvidia.com/gpu": 8}})}, None, None),
        ({"processesPerNode": 2}, None, "true"),
        ({"resources": limits("google.com/tpu")}, "0", None),
        ({"resources": limits("rdma/hca")}, "0", "true"),
        ({"roles": [{"name": "Worker", "gpu": {}}]}, "0", None),
        ({"podTemplate": in_trainer(resources=limits("nvidia.com/mig-1g.5gb"))}, "0", None),
        ({"podTemplate": in_trainer(resources={"claims": [{"name": "card"}]})}, "0", None),
        ({"podTemplate": {"spec": {"runtimeClassName": "nvidia"}}}, "0", None),
        ({"env": env(NVIDIA_VISIBLE_DEVICES="all")}, "0", None),
        ({"runtimeEnv": env(LOCAL_RANK="-1", ACCELERATE_USE_CPU="false")}, "-1", "false"),
    ],
)
def test_frameworks_are_told_only_what_is_known(spec, local_rank, use_cpu):
    found = leader(**{"nodes": 2} | spec).env
    assert (found.get("LOCAL_RANK"), found.get("ACCELERATE_USE_CPU")) == (local_rank, use_cpu)


@pytest.mark.fault("A2")
@pytest.mark.parametrize(
    ("spec", "options", "expected"),
    [
        ({"gpu": {}}, [], {"num_processes": 3, "multi_gpu": False}),
        ({"gpu": {"count": 8}}, [], {"num_processes": 24}),
        ({"gpu": {"count": 8}, "processesPerNode": 4}, [], {"num_processes": 12}),
        ({"gpu": {"count": 8}}, ["--num_processes", "6"], {"num_processes": 6}),
        ({"gpu": {}}, ["--use_deepspeed"], {"deepspeed_multinode_launcher": "standard"}),
        ({}, ["--cpu"], {"cpu": True, "multi_gpu": False}),
        ({}, ["--config_file", "fsdp.yaml"], {"multi_gpu": False}),
        ({}, ["--machine_rank=$(RANK)"], {"multi_gpu": True}),
    ],
)
def test_accelerates_own_parser_reads_the_runs_shape(spec, options, expected):
    from accelerate.commands.launch import launch_command_parser

    with trainers(nodes=3, command=["accelerate"], args=["launch", *options, "fit.py"], **spec) as found:
        last = found[-1]
    read = vars(launch_command_parser().parse_args(last.words[last.words.index("launch") + 1 :]))
    port = int(last.env["MASTER_PORT"])
    shape = {"num_machines": 3, "machine_rank": 2, "main_process_port": port, "training_script": "fit.py"}
    assert {name: read[name] for name in shape | expected} == shape | expected


@pytest.mark.parametrize(
    ("nodes", "options"), [(1, []), (2, ["--num_machines=2", "--machine_rank=0"])], ids=["alone", "told"]
)
def test_accelerate_launch_is_otherwise_left_as_written(nodes, options):
    command = ["accelerate", "launch", *options, "fit.py"]
    assert leader(nodes=nodes, gpu={"count": 2}, command=command).words == command


@pytest.mark.fault("B10")
@pytest.mark.parametrize(
    ("spec", "seconds"),
    [
        ({}, None),
        ({"storage": STORAGE}, "300"),
        ({"storage": STORAGE, "agent": {"uploadTimeout": "20m"}}, "1200"),
        ({"storage": STORAGE, "runtimeEnv": env(TORCH_ELASTIC_SHUTDOWN_TIMEOUT="200")}, "200"),
    ],
)
def test_torchrun_is_told_the_grace_period(spec, seconds):
    assert leader(**spec).env.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT") == seconds


PARAMETERS = {"lr": 1e-5, "layers": [64, -1], "name": "a b", "amp": True}


@pytest.mark.parametrize(
    ("style", "words"),
    [
        ("Flags", ["--amp=true", "--layers", "64", "-1", "--lr=1e-05", "--name=a b"]),
        ("Spaced", ["--amp", "true", "--layers", "64", "-1", "--lr", "1e-05", "--name", "a b"]),
        ("Hydra", ["amp=true", "layers=[64,-1]", "lr=1e-05", "name='a b'"]),
        ("None", []),
    ],
)
def test_each_style_spells_parameters(style, words):
    found = leader(args=["first"], parameters=PARAMETERS, parameterStyle=style)
    assert found.words == ["first", *words]
    assert json.loads(found.env["TRAININGRUN_PARAMETERS"]) == PARAMETERS


@pytest.mark.parametrize("style", ["Flags", "Spaced"])
def test_argparse_reads_a_list(style):
    parser = argparse.ArgumentParser()
    parser.add_argument("--layers", type=int, nargs="*", default=[1])
    parser.add_argument("--tags", nargs="*", default=["x"])
    parser.add_argument("--lr", type=float)
    values = {"layers": [64, -1], "tags": [], "lr": 0.1}
    assert vars(parser.parse_args(leader(parameters=values, parameterStyle=style).words)) == values


TEXT = st.text("a1 ,=:'\"\\[]{}()$*#~.-/é\n\t", max_size=8).filter(lambda text: text.lower() != "null")
SCALARS = TEXT | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(-1e15, 1e15)


@pytest.mark.fault("A5")
@given(SCALARS | st.lists(SCALARS, max_size=3))
@example(["1.10", "007", "True", "inf", "NaN", "1e3", "s3://bucket/epoch=1,step=2", "choice(a,b)", "it's\\"])
def test_hydras_own_parser_reads_back_every_value(value):
    (word,) = leader(parameters={"+optim.x": value}, parameterStyle="Hydra").words
    override = OverridesParser.create().parse_override(word)
    assert not override.is_sweep_override()
    assert (override.key_or_group, override.is_add(), override.value()) == ("optim.x", True, value)


def test_the_text_null_is_hydras_none():
    (word,) = leader(parameters={"seed": "null"}, parameterStyle="Hydra").words
    assert OverridesParser.create().parse_override(word).value() is None


@pytest.mark.parametrize("value", [[[1]], [{"a": 1}], {"a": 1}, ["a\0"]])
def test_a_parameter_holds_no_deeper_structure(value):
    with pytest.raises(InvalidSpec, match=r"^spec\.parameters\.x: must"):
        render(manifest(parameters={"x": value}))


def test_a_sweep_tries_lists():
    sweep = {"objective": {"metric": "m"}, "parameters": [{"name": "layers", "values": [[8], [8, 4]]}]}
    trials = [each["spec"] for each in render(manifest(sweep=sweep, parameterStyle="Hydra"))]
    assert [leader(**each).words for each in trials] == [["layers=[8]"], ["layers=[8,4]"]]


HYDRA = {"parameterStyle": "Hydra"}


@pytest.mark.parametrize(
    ("spec", "typed", "value"),
    [
        ({}, "0.5", 0.5),
        ({}, "1e-3", "1e-3"),
        ({}, "[1,2]", "[1,2]"),
        ({}, "", ""),
        ({"parameters": {"x": [3]}}, "[1,2]", [1, 2]),
        ({"parameterStyle": "Spaced"}, "[a, 'b,c']", ["a", "b,c"]),
        (HYDRA, "[1e-3,true]", [0.001, True]),
        (HYDRA, "1e-3", 0.001),
        (HYDRA, "'1.10'", "1.10"),
        (HYDRA, "010", "010"),
        (HYDRA, "no", "no"),
        (HYDRA, "-.inf", "-.inf"),
    ],
)
def test_a_parameter_on_the_command_line_is_read_for_its_style(spec, typed, value):
    assert repr(parameter_values.read("x", typed, spec)) == repr(value)


@pytest.mark.parametrize("typed", ["[1,", "[[1]]", "[null]"])
def test_a_bad_list_on_the_command_line_is_explained(typed):
    with pytest.raises(TrainingRunError, match=r"like x=\[64,32\]"):
        parameter_values.read("x", typed, HYDRA)


BIG = "x" * 140_000


@pytest.mark.fault("A7")
@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"parameters": {"prompt": BIG, "lr": 1}}, "parameters.prompt"),
        ({"parameters": {"prompt": BIG}, "parameterStyle": "None"}, "parameters.prompt"),
        ({"parameters": dict.fromkeys("abc", "x" * 50000)}, "parameters"),
        ({"parameters": {"prompt": "é" * 30_000}}, "parameters.prompt"),
        ({"command": ["python", "-c", BIG]}, "command[2]"),
        ({"args": ["é" * 70_000]}, "args[0]"),
        ({"runtimeEnv": env(A=BIG)}, "runtimeEnv[0]"),
        ({"podTemplate": in_trainer(args=[BIG])}, "podTemplate"),
        ({"steps": [{"name": "a"}, {"name": "b", "args": [BIG]}]}, "steps[1].args[0]"),
    ],
)
def test_what_linux_could_not_start_is_refused(spec, field):
    with pytest.raises(InvalidSpec, match="128 KiB") as refused:
        render(manifest(**spec))
    assert [fault.field for fault in refused.value.faults] == [f"spec.{field}"]


@pytest.mark.fault("A7")
def test_the_longest_argument_that_linux_takes_is_allowed(tmp_path):
    count = ["sh", "-c", 'printf %s "$0" | wc -c']
    assert train(tmp_path, command=count, args=["$$" * 131_071]) == ["131071\n"]
    with pytest.raises(InvalidSpec):
        train(tmp_path, command=count, args=["x" * 131_072])
