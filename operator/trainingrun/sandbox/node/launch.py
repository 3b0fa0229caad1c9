"""From a container's spec to a command line on the host."""

import copy
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from trainingrun.sandbox.kube import Object
from trainingrun.sandbox.node import images, volumes
from trainingrun.sandbox.node.process import Launch
from trainingrun.sandbox.node.rewrite import Paths, Peers, expand
from trainingrun.sandbox.node.sources import NotYet, Sources


@dataclass
class Surroundings:
    """What the containers of one pod share."""

    folder: Path
    env: dict[str, str]
    sources: Sources
    peers: Peers
    volumes: dict[str, Path] = field(default_factory=dict)

    async def prepare(self, container: Object) -> Launch:
        declared = self.peers.environment(await self.sources.environment(self.peers.container(container)))
        command = images.command_line(
            container["image"], container.get("command", []), container.get("args", [])
        )
        if not command:
            raise NotYet("no command specified: the sandbox reads no images, so set `command`")

        root = self.folder / "containers" / container["name"]
        shutil.rmtree(root, ignore_errors=True)
        for name in ("tmp", "home"):
            (root / name).mkdir(parents=True)
        message_file = root / ".termination-log"
        message_file.touch()
        image, folder = {container["terminationMessagePath"]: message_file}, root
        env = dict(self.env)
        if images.repository(container["image"]) == images.TRAINER:
            env |= images.TRAINER_ENV
            folder = image[images.TRAINER_FOLDER] = root / images.TRAINER_FOLDER.lstrip("/")
            shutil.copytree(images.trainer_files(), folder, ignore=shutil.ignore_patterns("__pycache__"))
        mounts = volumes.mount(container, self.volumes, declared, root, image)
        paths = Paths(mounts, self.folder.parent)
        if wanted := container.get("workingDir"):
            wanted = os.path.normpath(f"/{wanted.lstrip('/')}")
            private = root / wanted.lstrip("/")
            on_host = os.path.isdir(wanted) and not private.exists()
            folder = Path(paths(wanted)) if paths(wanted) != wanted or on_host else private
            folder.mkdir(parents=True, exist_ok=True)
        elif folder != root:
            folder = mounts[images.TRAINER_FOLDER]

        def on_the_host(words: list[str]) -> list[str]:
            return [paths(self.peers(expand(word, declared))) for word in words]

        probes = {}
        named_ports = {port.get("name"): port["containerPort"] for port in container.get("ports", [])}
        for kind in ("startup", "readiness", "liveness"):
            if probe := copy.deepcopy(container.get(f"{kind}Probe")):
                probes[kind] = probe
                if "exec" in probe:
                    probe["exec"]["command"] = on_the_host(probe["exec"].get("command", []))
                elif target := probe.get("httpGet") or probe.get("tcpSocket"):
                    target["port"] = named_ports.get(target["port"], target["port"])
        if hook := container.get("lifecycle", {}).get("postStart", {}).get("exec"):
            command_line = {"command": on_the_host(hook.get("command", []))}
            probes["postStart"] = {"exec": command_line, "timeoutSeconds": None}
        env |= {"HOME": str(root / "home"), "TMPDIR": str(mounts.get("/tmp", root / "tmp"))}
        env |= {name: paths(value) for name, value in declared.items()}
        return Launch(on_the_host(command), env, folder, message_file, probes)
