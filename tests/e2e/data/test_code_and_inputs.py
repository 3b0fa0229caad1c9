"""Code and data reach the trainer from each kind of source, with no image build."""

import hashlib

import pytest

from harness.cluster import BUCKET
from harness.git_servers import needs_sshd, ssh_server
from harness.hub import TOKEN, loopback_hub
from harness.origins import GitRepository, guarded, tar_of, web_server, zip_of
from harness.packages import package_index, wheel


def put(ns, name, content):
    ns.cluster.s3.put_object(Bucket=BUCKET, Key=f"{ns.name}/{name}", Body=content)
    return f"s3://{BUCKET}/{ns.name}/{name}"


def printed(run):
    run.wait("Succeeded")
    return run.ns.log(run.pods()[-1]).splitlines()


@pytest.mark.both_tiers
def test_code_from_an_archive_with_requirements_on_top_of_the_images_packages(ns):
    ns.use_storage()
    code = {
        "train.sh": b"greet; python -c 'import greet, yaml; greet.main()'; echo new >file; echo more >>needs.txt",
        "needs.txt": b"greet\n",
        "greet-1.0-py3-none-any.whl": wheel("greet", "def main(): print('hello')", needs="pyyaml"),
    }
    spec = {
        "uri": put(ns, "code.tgz", tar_of(code)),
        "requirements": ["--no-index --find-links .", "-r needs.txt"],
    }
    assert printed(ns.apply({"command": ["sh", "-e", "train.sh"], "code": spec})) == ["hello", "hello"]


@pytest.mark.both_tiers
def test_a_requirement_that_cannot_be_installed_is_named(ns):
    run = ns.shell("true", code={"requirements": ["--no-index", "not-installable"]})
    assert "not-installable" in run.wait("Failed", "InputFailed")["message"]


@pytest.mark.both_tiers
def test_code_from_a_config_map_is_a_writable_copy_and_needs_no_storage(ns):
    ns.create("configmaps", "code", data={"train.sh": "echo more >>data; cat data", "data": "some\n"})
    run = ns.apply({"command": ["sh", "train.sh"], "code": {"configMapName": "code"}})
    assert printed(run) == ["some", "more"]


@pytest.mark.both_tiers
def test_storage_does_not_cost_the_trainer_variables_that_a_shell_would_drop(ns):
    ns.use_storage()
    run = ns.apply(
        {"command": ["printenv", "log.level"], "env": [{"name": "log.level", "value": "a $$(b) c"}]}
    )
    assert printed(run) == ["a $(b) c"]


@pytest.mark.sandbox
def test_a_retry_trains_the_commit_that_the_first_attempt_got(ns, tmp_path):
    ns.use_storage()
    repository = GitRepository(tmp_path)
    repository.commit({"version": "one\n"})
    with web_server({"/repo/": repository.route}) as url:
        run = ns.shell(
            'cat version; wait_for pushed; [ "$TRAININGRUN_ATTEMPT" != 1 ]',
            code={"git": {"url": f"{url}/repo", "ref": "main"}},
            retry={"maxFailures": 1},
        )
        run.wait_for_pods(1, printed="one")
        repository.commit({"version": "two\n"})
        ns.signal("pushed")
        assert printed(run) == ["one"]
        assert run.status["attempt"] == 2


@needs_sshd
@pytest.mark.sandbox
def test_without_storage_a_retry_gets_the_same_private_model_and_code_over_ssh(ns, tmp_path):
    with ssh_server(tmp_path) as sshd, loopback_hub() as hub:
        code = GitRepository(sshd.home).commit(
            {"train.sh": 'cat "$TRAININGRUN_INPUT_BASE/model.safetensors"'}
        )
        model = hub.add("models/team/bert", "private")
        first = model.push({"model.safetensors": b"one\n"})
        ns.create("secrets", "git", stringData=sshd.secret)
        ns.create("secrets", "hub", stringData={"token": TOKEN})
        run = ns.shell(
            'sh train.sh; wait_for pushed; [ "$TRAININGRUN_ATTEMPT" != 1 ]',
            code={"git": {"url": sshd.url("repo"), "ref": code, "secretName": "git"}},
            inputs=[{"name": "base", "uri": "hf://team/bert", "secretName": "hub"}],
            runtimeEnv=[{"name": "HF_ENDPOINT", "value": hub.url}],
            retry={"maxFailures": 1},
        )
        run.wait_for_pods(1, printed="one")
        model.push({"model.safetensors": b"two\n"})
        ns.signal("pushed")
        assert printed(run) == ["one"]
    assert (run.status["attempt"], run.status["commits"]) == (2, {"code": code, "inputs.base": first})


@pytest.mark.both_tiers
def test_inputs_from_s3_and_from_another_run_reach_the_trainer_and_its_sidecar(ns):
    ns.use_storage()
    packed = zip_of({"images/train/é 1.txt": b"unpacked\n", "images/test/x": b""})
    put(ns, "set/a/b.txt", b"from a prefix\n")
    inputs = [
        {"name": "folder", "uri": f"s3://{BUCKET}/{ns.name}/set", "path": "/data"},
        {
            "name": "packed-up",
            "uri": put(ns, "images.zip", packed),
            "unpack": "Auto",
            "subPath": "images/train",
            "sha256": hashlib.sha256(packed).hexdigest(),
        },
        {"name": "earlier", "run": "first", "subPath": "made"},
        {"name": "stream", "uri": put(ns, "big", b"streamed"), "mode": "Stream"},
    ]
    run = ns.python(
        """
        import boto3
        for name in "FOLDER/a/b.txt", "PACKED_UP/é 1.txt", "EARLIER/x":
            with open(os.path.expandvars("$TRAININGRUN_INPUT_" + name), "r+") as file:
                print(file.read(), end="")
        bucket, key = os.environ["TRAININGRUN_INPUT_STREAM"].removeprefix("s3://").split("/", 1)
        print(boto3.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read().decode())
        """,
        inputs=inputs,
        sidecars=[
            {
                "name": "reader",
                "image": "trainingrun/trainer",
                "command": ["sh", "-c", "cat /data/a/b.txt; exec sleep 3600"],
            }
        ],
    )
    run.wait("Pending", "WaitingForInput")
    ns.shell('cd "$TRAININGRUN_OUTPUT_DIR"; mkdir made; echo from a run >made/x', "first")
    assert printed(run) == ["from a prefix", "unpacked", "from a run", "streamed"]
    assert ns.log(run.pods()[0], "reader") == "from a prefix\n"


def test_a_missing_input_and_a_bad_checksum_are_named(ns):
    ns.use_storage()
    uri = put(ns, "data.csv", b"1")
    missing = ns.shell("true", "missing", inputs=[{"name": "data", "uri": uri + ".typo"}])
    changed = ns.shell("true", "changed", inputs=[{"name": "data", "uri": uri, "sha256": "0" * 64}])
    assert (
        f"input data: Nothing is stored at {uri}.typo (404)"
        in missing.wait("Failed", "InputFailed")["message"]
    )
    assert f"input data: {uri} has the wrong checksum" in changed.wait("Failed", "InputFailed")["message"]


@pytest.mark.sandbox
def test_a_web_input_takes_its_token_from_a_secret_that_the_trainer_does_not_see(ns):
    ns.create("secrets", "login", stringData={"token": "hush-hush"})
    with web_server({"/data.csv": guarded("Bearer hush-hush", b"from the web\n")}) as url:
        found, gone = (
            ns.shell(
                'cat "$TRAININGRUN_INPUT_DATA/data.csv"; env | grep hush-hus[h] || true',
                name,
                inputs=[{"name": "data", "uri": f"{url}/{name}", "secretName": "login"}],
            )
            for name in ("data.csv", "gone")
        )
        assert printed(found) == ["from the web"]
        assert f"{url}/gone answered 404 Not Found" in gone.wait("Failed", "InputFailed")["message"]


@pytest.mark.sandbox
def test_a_retry_gets_the_first_attempts_versions_though_a_newer_one_is_out(ns):
    with package_index() as (address, publish):
        publish("greet", "1.0")
        run = ns.shell(
            'python -c "import greet; print(greet.VERSION)"; wait_for released; [ "$TRAININGRUN_ATTEMPT" = 2 ]',
            code={"requirements": [f"--index-url {address}", "greet"]},
            env=[{"name": "PIP_CONFIG_FILE", "value": "/dev/null"}],
            retry={"maxFailures": 1},
        )
        run.pod("1.0")
        publish("greet", "2.0")
        ns.signal("released")
        assert printed(run) == ["1.0"]
    assert (run.status["attempt"], run.status["requirements"]) == (2, ["greet==1.0"])
