"""The operator's settings, read from its environment."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from trainingrun.api.base import Obj, duration
from trainingrun.api.defaults import check_defaults
from trainingrun.api.errors import InvalidSpec, M, parse
from trainingrun.api.notifications import Receiver, Subscription
from trainingrun.controller.runs.clusters import RemoteCluster
from trainingrun.expand.gpus import GpuClass, GpuClasses
from trainingrun.manifest import load
from trainingrun.tracking import Origins


class BadSetting(Exception):
    pass


@dataclass(frozen=True)
class Config:
    defaults: Obj
    origins: Origins
    agent_image: str
    gpu_classes: GpuClasses
    namespaces: tuple[str, ...]
    health_address: tuple[str, int] | None
    lease: tuple[str, str] | None
    json_logs: bool
    poll_interval: timedelta
    watch_timeout: timedelta
    lease_duration: timedelta
    backoff: timedelta
    finish_grace: timedelta
    grow_after: timedelta
    silent_engine_after: timedelta
    force_delete_after: timedelta | None
    clusters: Mapping[str, RemoteCluster]
    remote_give_up_after: timedelta
    receivers: Mapping[str, Receiver]


def read_config(environment: Mapping[str, str]) -> Config:
    def text(name: str, default: str = "") -> str:
        return environment.get(f"TRAININGRUN_{name}", "").strip() or default

    def words(name: str) -> tuple[str, ...]:
        return tuple(word.strip() for word in text(name).split(",") if word.strip())

    def checked(name: str, read: Any, default: str = "") -> Any:
        try:
            return read(text(name, default)) if text(name, default) else None
        except InvalidSpec as invalid:
            raise BadSetting(str(invalid)) from None
        except ValueError as error:
            raise BadSetting(f"TRAININGRUN_{name}: {error}") from None

    defaults = checked(
        "DEFAULTS", lambda raw: check_defaults(load.setting(raw), "TRAININGRUN_DEFAULTS"), "{}"
    )
    default_server = [uri] if (uri := defaults.get("tracking", {}).get("uri")) else []
    classes = GpuClasses(
        checked("GPU_CLASSES", lambda raw: _table(GpuClass, "TRAININGRUN_GPU_CLASSES", raw), "{}"),
        text("DEFAULT_GPU_CLASS", "nvidia"),
    )
    if classes.find(classes.default) is None:
        raise BadSetting(f"TRAININGRUN_DEFAULT_GPU_CLASS: there is no GPU class {classes.default!r}")
    if text("LOG_FORMAT", "text") not in ("text", "json"):
        raise BadSetting("TRAININGRUN_LOG_FORMAT: use text or json")
    return Config(
        defaults=defaults,
        origins=checked(
            "MLFLOW_ORIGINS", lambda _: Origins([*words("MLFLOW_ORIGINS"), *default_server]), ","
        ),
        agent_image=text("AGENT_IMAGE", "trainingrun/operator"),
        gpu_classes=classes,
        namespaces=words("NAMESPACES"),
        health_address=checked("HEALTH_ADDRESS", _address),
        lease=checked("LEASE", _lease),
        json_logs=text("LOG_FORMAT") == "json",
        poll_interval=checked("POLL_INTERVAL", _positive, "5s"),
        watch_timeout=checked("WATCH_TIMEOUT", _positive, "30s"),
        lease_duration=checked("LEASE_DURATION", _positive, "15s"),
        clusters=checked("CLUSTERS", lambda raw: _table(RemoteCluster, "TRAININGRUN_CLUSTERS", raw), "{}"),
        remote_give_up_after=checked("REMOTE_GIVE_UP_AFTER", duration, "5m"),
        grow_after=checked("GROW_AFTER", duration, "2m"),
        receivers=checked("RECEIVERS", _receivers, "{}"),
        backoff=checked("BACKOFF", duration, "10s"),
        finish_grace=checked("FINISH_GRACE", duration, "5m"),
        silent_engine_after=checked("SILENT_ENGINE_AFTER", duration, "5m"),
        force_delete_after=checked(
            "FORCE_DELETE_AFTER", lambda raw: None if raw == "never" else duration(raw)
        ),
    )


def _positive(text: str) -> timedelta:
    if not (value := duration(text)):
        raise ValueError("must be at least 1s")
    return value


def _table(model: type[M], setting: str, text: str) -> dict[str, M]:
    if not isinstance(table := load.setting(text), dict):
        raise ValueError("must be a map from each name to its fields")
    return {str(name): parse(model, row, (setting, name)) for name, row in table.items()}


def _receivers(text: str) -> dict[str, Receiver]:
    receivers = _table(Receiver, "TRAININGRUN_RECEIVERS", text)
    for name in receivers:
        parse(Subscription, {"name": name}, ("TRAININGRUN_RECEIVERS", name))
    return receivers


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdigit():
        raise ValueError("write it like 0.0.0.0:8080")
    return host.strip("[]"), int(port)


def _lease(text: str) -> tuple[str, str]:
    namespace, _, name = text.partition("/")
    if not namespace or not name:
        raise ValueError("write it like namespace/name")
    return namespace, name
