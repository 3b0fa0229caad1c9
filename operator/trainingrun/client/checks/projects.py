"""Which of the projects around us a cluster has, and in which versions.

Every user may read the API's groups and schemas, which tell a range of releases. Few may read the controllers' images.
"""

from functools import cached_property
from typing import NamedTuple

from trainingrun.api.base import Obj
from trainingrun.client.checks.result import CheckResult, State
from trainingrun.client.cluster import Connection
from trainingrun.client.errors import Forbidden
from trainingrun.client.installation import readable
from trainingrun.engines import registry
from trainingrun.engines.versions import Project, Release


class ProjectController(NamedTuple):
    deployment: Obj
    image: str

    @property
    def tag(self) -> str:
        return self.image.partition("@")[0].rpartition("/")[2].partition(":")[2]


class Projects:
    def __init__(self, cluster: Connection) -> None:
        self._cluster = cluster
        self._served: dict[Project, str | None] = {}

    def served_version(self, project: Project) -> str | None:
        """The newest API version in which the cluster has the project's kind. Other projects may share its group."""
        if project not in self._served:
            group = self._cluster.find(f"/apis/{project.group}") or {}
            versions = [each["version"] for each in group.get("versions", [])]
            self._served[project] = next((each for each in versions if self._has_kind(project, each)), None)
        return self._served[project]

    def controller(self, project: Project) -> ProjectController | None:
        found = [
            ProjectController(deployment, container["image"])
            for deployment in self._deployments or []
            for container in deployment["spec"]["template"]["spec"]["containers"]
            if project.runs_in(container.get("image", ""))
        ]
        return max(found, key=lambda each: _is_ready(each.deployment), default=None)

    def check(self, project: Project, version: str, engine: str | None) -> CheckResult:
        """`version` is the one that is served, and `engine` the one that runs would use."""
        release, controller = self._release(project, version), self.controller(project)
        number = (controller and controller.tag) or self._published(project)
        api = f"{project.group}/{version}" + (f" with the CRDs of {release.name}" if release else "")
        detail = f"{number}, {api}" if number else api
        if controller and not _is_ready(controller.deployment):
            metadata = controller.deployment["metadata"]
            where = f"-n {metadata['namespace']} deployment/{metadata['name']}"
            state: State = "fail" if project.engine == engine else "warn"
            return CheckResult(state, f"{detail}. No replica is ready. See why: kubectl logs {where}")
        if not number:
            detail += f". {self._why_no_number(controller)}"
        if release and release.lacks:
            advice = f"Upgrade it{registry.alternative(registry.named(project.engine))}"
            return CheckResult("warn", f"{detail}. {release.lacks}. {advice}")
        return CheckResult("ok", detail)

    @cached_property
    def _deployments(self) -> list[Obj] | None:
        try:
            return self._cluster.items("/apis/apps/v1/deployments")
        except Forbidden:
            return None

    def _has_kind(self, project: Project, version: str) -> bool:
        resources = (self._cluster.find(f"/apis/{project.group}/{version}") or {}).get("resources", [])
        return any(resource["kind"] == project.kind for resource in resources)

    def _release(self, project: Project, version: str) -> Release | None:
        schema: Obj = {}
        if any(release.field for release in project.releases):
            document = readable(self._cluster, f"/openapi/v3/apis/{project.group}/{version}") or {}
            name = ".".join([*reversed(project.group.split(".")), version, project.kind])
            schema = document.get("components", {}).get("schemas", {}).get(name, {})
        return project.release_of(version, schema.get("properties", {}).get("spec", {}))

    def _published(self, project: Project) -> str | None:
        if not project.published:
            return None
        namespace, name, key = project.published
        config = readable(self._cluster, self._cluster.within(namespace).core("configmaps", name)) or {}
        number: str | None = config.get("data", {}).get(key)
        return number

    def _why_no_number(self, controller: ProjectController | None) -> str:
        if controller:
            return "Its image has no tag to tell the version"
        if self._deployments is None:
            return "You may not list Deployments, which tell the exact version"
        return "No Deployment runs its usual image, which would tell the exact version"


def _is_ready(deployment: Obj) -> bool:
    return bool(deployment.get("status", {}).get("readyReplicas"))
