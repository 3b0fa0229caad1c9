"""A credential that was written into a manifest gets a warning, and reaches neither run.json nor a stored log."""

import json
import os
import subprocess
import sys

import pytest

from harness.origins import guarded, web_server, zip_of
from trainingrun.api import names
from trainingrun.api.agent_plan import PLAN_VARIABLE
from trainingrun.api.credentials import without_credentials
from trainingrun.api.masking import mask
from trainingrun.expand import offline
from trainingrun.sandbox.node.rewrite import expand

pytestmark = pytest.mark.fault("E9")


def manifest(spec):
    base = {"image": "x", "command": ["python", "fit.py"], "engine": "Job", "storage": {"uri": "s3://bucket"}}
    return {"metadata": {"name": "run"}, "spec": base | spec}


def containers(spec):
    job = next(each for each in offline.render(manifest(spec)) if each["kind"] == "Job")
    pod = job["spec"]["template"]["spec"]
    return {each["name"]: each for each in (*pod["initContainers"], *pod["containers"])}


def warnings(spec):
    return {each.field: each.message for each in offline.warnings(manifest(spec))}


def requirements(*lines):
    return {"code": {"requirements": list(lines)}}


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        (requirements("git+https://hush@127.0.0.1:1/a/b.git@v1"), "code.requirements[0]"),
        (requirements("a", "b @ git+https://me:hush@127.0.0.1:1/b ; os_name != ''"), "code.requirements[1]"),
        (requirements("--extra-index-url https://me@work:hush@127.0.0.1:1/simple"), "code.requirements[0]"),
        ({"env": [{"name": "PIP_INDEX_URL", "value": "HTTPS://me:hush@127.0.0.1:1"}]}, "env[0].value"),
        ({"env": [{"name": "HF_TOKEN", "value": "hush"}]}, "env[0]"),
        ({"runtimeEnv": [{"name": "DB", "value": "postgresql://me:pa$Shush@db/x"}]}, "runtimeEnv[0].value"),
        ({"parameters": {"cache": ["redis://:hush@cache"]}}, "parameters.cache[0]"),
        ({"parameters": {"hub_token": "hush"}}, "parameters.hub_token"),
        ({"args": ["--api-key", "hush"]}, "args[1]"),
        ({"args": ["--lr=1", "--token=hush"]}, "args[1]"),
        ({"command": ["sh", "-c", "WANDB_API_KEY='hush hush' python fit.py $RANK"]}, "command[2]"),
        ({"command": ["sh", "-c", 'curl -H "Authorization: Bearer hush" 127.0.0.1:1']}, "command[2]"),
        ({"sidecars": [{"name": "a", "image": "a", "args": ["amqp://me:hush@mq"]}]}, "sidecars[0].args[0]"),
        (requirements("https://127.0.0.1:1/a.whl?sig=hush ; os_name != ''"), None),
    ],
)
def test_a_credential_is_left_out_of_the_record_with_one_warning(spec, field):
    (plan,) = [
        each["value"]
        for each in containers(spec)[names.SYNC_CONTAINER]["env"]
        if each["name"] == PLAN_VARIABLE
    ]
    record = json.dumps(json.loads(plan)["record"])
    assert "<hidden>" in record and "hush" not in record
    said = {where: text for where, text in warnings(spec).items() if "credential" in text}
    assert list(said) == ([f"spec.{field}"] if field else [])
    assert "hush" not in str(said)


@pytest.mark.parametrize(
    "spec",
    [
        requirements("git+https://127.0.0.1:1/a.git@v1", "git+ssh://git@127.0.0.1:1/a.git"),
        requirements("git+https://${TOKEN}@127.0.0.1:1/a", "-i https://me:${TOKEN}@127.0.0.1:1"),
        {"parameters": {"pad_token": "<pad>", "use_auth_token": True, "data": "abfss://container@account/x"}},
        {"args": ["--eos_token", "</s>", "--use_auth_token", "--max-tokens=5", "--token=$(TOKEN)"]},
    ],
)
def test_what_is_no_credential_stays_and_gets_no_warning(spec):
    assert without_credentials(spec) == spec
    assert not warnings(spec)


def test_a_login_is_masked_in_a_log_though_no_secret_holds_it():
    log = "fatal: unable to access 'https://hush@127.0.0.1:1/a.git/'\nssh://git@host:22/a me@example.com"
    assert mask(log, []) == log.replace("hush", "***")


def test_pip_gets_a_token_from_a_secret_as_the_warning_advises(tmp_path):
    wheel = {
        "private.py": b"",
        "private-1.dist-info/METADATA": b"Metadata-Version: 2.1\nName: private\nVersion: 1\n",
        "private-1.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "private-1.dist-info/RECORD": b"",
    }
    with web_server({"/": guarded("Basic bWU6aHVzaA==", zip_of(wheel))}) as url:
        address = url.replace("//", "//me:hush@") + "/private-1-py3-none-any.whl"
        assert "write ${NAME} here" in warnings(requirements(address))["spec.code.requirements[0]"]
        mended = requirements(address.replace("hush", "${NAME}")) | {"credentials": [{"secretName": "pip"}]}
        assert not warnings(mended)
        pip = containers(mended)[names.REQUIREMENTS_CONTAINER]
        assert {"secretRef": {"name": "pip"}} in pip["envFrom"]
        command = (*pip["command"][:-3], str(tmp_path / "venv"), os.devnull, "")
        words = [expand(word, {}) for word in (*command, *pip["args"])]
        path = f"{os.path.dirname(sys.executable)}:{os.defpath}"
        subprocess.run(words, env={"PATH": path, "NAME": "hush", "PIP_NO_INDEX": "1"}, check=True)
    assert (tmp_path / "venv/packages/private.py").exists()
