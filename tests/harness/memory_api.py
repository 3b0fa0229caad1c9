"""The API server of a `World`, with the preconditions that the operator relies on."""

import copy

from trainingrun.api import names
from trainingrun.controller.kube import ApiError, Kube


class Crash(Exception):
    """The operator dies before this write."""


class MemoryApi(Kube):
    def __init__(self, world):
        self.world = world
        # Services, ConfigMaps and child runs, by plural and name.
        self.others = {}
        self.writes_left = None
        self._last_read = None

    def read_run(self):
        """Tests edit `world.run` in place, and every change needs a new resourceVersion."""
        if self.world.run != self._last_read:
            self.world.bump(self.world.run)
            self._last_read = copy.deepcopy(self.world.run)
        return copy.deepcopy(self._last_read)

    async def call(self, method, path, query=None, body=None):
        namespace, plural, *rest = path.partition("/namespaces/")[2].split("/")
        self.read_run()
        if method != "GET":
            self._count_write()
        if method == "POST":
            return copy.deepcopy(self._create(namespace, plural, copy.deepcopy(body)))
        if not rest:
            label, _, value = query["labelSelector"].partition("=")
            found = [
                each for each in self._all(plural) if each["metadata"].get("labels", {}).get(label) == value
            ]
            return {"items": copy.deepcopy(found)}
        if (found := self._named(plural, rest[0])) is None:
            raise ApiError(404, f"{plural} {rest[0]} not found")
        if method == "DELETE":
            self._delete(plural, found, body)
        elif method != "GET":
            self._update(plural, found, copy.deepcopy(body), status_only=rest[1:] == ["status"])
        return self.read_run() if found is self.world.run else copy.deepcopy(found)

    def _count_write(self):
        if self.writes_left == 0:
            raise Crash
        if self.writes_left:
            self.writes_left -= 1
        self.world.writes += 1

    def _all(self, plural):
        world = self.world
        if plural == "pods":
            return list(world.pods.values())
        if plural.endswith("jobs"):
            return [job for job in world.jobs.values() if f"{job['kind'].lower()}s" == plural]
        others = [each for (kind, _), each in self.others.items() if kind == plural]
        return [world.run, *others] if plural == names.PLURAL else others

    def _named(self, plural, name):
        return next((each for each in self._all(plural) if each["metadata"]["name"] == name), None)

    def _create(self, namespace, plural, body):
        world, metadata = self.world, body["metadata"]
        if world.refusal:
            raise ApiError(*world.refusal)
        if self._named(plural, metadata["name"]):
            raise ApiError(409, f"{plural} {metadata['name']} already exists")
        uid = world.new_uid("job" if plural.endswith("jobs") else "object")
        metadata |= {"namespace": namespace, "uid": uid, "generation": 1, "creationTimestamp": world.stamp}
        if plural.endswith("jobs"):
            world.jobs[uid] = body
            world.created.append((int(metadata["labels"][names.LABEL_ATTEMPT]), world.status["revision"]))
        else:
            self.others[plural, metadata["name"]] = body
        self._changed(plural, body)
        return body

    def _update(self, plural, found, body, status_only):
        if isinstance(body, list):
            _json_patch(found, body)
        else:
            for field in ("uid", "resourceVersion"):
                if body["metadata"].get(field, found["metadata"][field]) != found["metadata"][field]:
                    raise ApiError(409, "the object has been modified")
            if status_only:
                found["status"] = body["status"]
                self.world.stored.append(found["status"])
            else:
                _merge_patch(found, body)
        self._changed(plural, found)

    def _delete(self, plural, found, options):
        if options["preconditions"]["uid"] != found["metadata"]["uid"]:
            raise ApiError(409, "precondition failed: UID")
        if plural == "pods":
            self.world.delete(found)
        elif plural.endswith("jobs"):
            self.world.remove(found)
        else:
            del self.others[plural, found["metadata"]["name"]]

    def _changed(self, plural, thing):
        if plural == "pods" or plural.endswith("jobs"):
            self.world.changed(thing)
        else:
            self.world.bump(thing)


def _merge_patch(target, patch):
    for name, value in patch.items():
        if isinstance(value, dict):
            _merge_patch(target.setdefault(name, {}), value)
        elif value is None:
            target.pop(name, None)
        else:
            target[name] = value


def _json_patch(target, operations):
    for operation in operations:
        *parents, name = (part.replace("~1", "/") for part in operation["path"].split("/")[1:])
        holder = target
        for parent in parents:
            holder = holder[parent]
        if operation["op"] != "test":
            holder[name] = operation["value"]
        elif holder[name] != operation["value"]:
            raise ApiError(422, f"the test of {operation['path']} failed")
