"""The rendered command that installs `code.requirements`, with real pip and an index on loopback."""

import hashlib
import json
import os
import subprocess
import venv
from pathlib import Path

import pip
import pytest

from harness.packages import package_index, wheel
from trainingrun.api.names import REQUIREMENTS_CONTAINER
from trainingrun.expand import offline
from trainingrun.sandbox.node.rewrite import expand


@pytest.fixture
def publish(monkeypatch, tmp_path):
    """The image has pip alone, since pip reads every package that it can see."""
    venv.create(tmp_path / "image", symlinks=True)
    (packages,) = tmp_path.glob("image/lib/*/site-packages")
    (packages / "pip").symlink_to(Path(pip.__file__).parent)
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    with package_index() as (address, publish):
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", address)
        monkeypatch.setenv("PATH", f"{tmp_path}/image/bin:{os.environ['PATH']}")
        yield publish


def install(folder, wanted, pins=""):
    """The exit code, the termination message, and what was installed."""
    spec = {"image": "x", "engine": "Job", "code": {"requirements": wanted}}
    (job,) = [
        each for each in offline.render({"metadata": {"name": "a"}, "spec": spec}) if each["kind"] == "Job"
    ]
    (container,) = job["spec"]["template"]["spec"]["initContainers"]
    assert container["name"] == REQUIREMENTS_CONTAINER
    command = [expand(word, {}) for word in container["command"][:-3]]
    root, message = folder / "root", folder / "message"
    done = subprocess.run([*command, root, message, pins, *container["args"]], cwd=folder)
    return (
        done.returncode,
        message.read_text(),
        sorted(each.stem for each in root.glob("packages/*.dist-info")),
    )


def test_what_pip_chose_is_reported_and_installed_again_after_newer_releases(tmp_path, publish):
    publish("tool", "1.0", needs="base"), publish("base", "1.0")
    (tmp_path / "own-1.0-py3-none-any.whl").write_bytes(wheel("own", ""))
    wanted, first = ["tool", "./own-1.0-py3-none-any.whl"], ["base-1.0", "own-1.0", "tool-1.0"]
    assert install(tmp_path, wanted) == (0, "tool==1.0\nbase==1.0\nend\n", first)
    publish("tool", "2.0", needs="base"), publish("base", "2.0")
    assert install(tmp_path, wanted, "base==1.0 tool==1.0") == (0, "", first)


def test_a_file_with_hashes_can_be_installed_again(tmp_path, publish):
    digest = hashlib.sha256(publish("tool", "1.0")).hexdigest()
    (tmp_path / "needs.txt").write_text(f"tool==1.0 --hash=sha256:{digest}\n")
    assert install(tmp_path, ["--no-deps", "-r needs.txt"], "tool==1.0") == (0, "", ["tool-1.0"])


def test_a_version_that_is_gone_fails_with_advice_that_works(tmp_path, publish):
    publish("tool", "2.0")
    code, message, _ = install(tmp_path, ["tool"], "tool==1.0")
    assert code == 1 and "tool" in message and json.loads(message)["message"].endswith("change rerun.")
    assert install(tmp_path, ["tool"]) == (0, "tool==2.0\nend\n", ["tool-2.0"])
