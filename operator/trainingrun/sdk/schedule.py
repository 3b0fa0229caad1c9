"""A handle on one schedule."""

from trainingrun.api.schedule import ScheduleStatus
from trainingrun.client import schedules
from trainingrun.client.cluster import Connection
from trainingrun.client.schedules import ScheduleView
from trainingrun.client.text import one_line
from trainingrun.sdk.run import RunHandle, RunList


class ScheduleHandle:
    def __init__(self, cluster: Connection, schedule: ScheduleView) -> None:
        self._cluster, self._cron = cluster.within(schedule.namespace), schedule.spec.get("schedule")
        self.name, self.namespace = schedule.name, schedule.namespace

    def _read(self) -> ScheduleView:
        return schedules.get_schedule(self._cluster, self.name)

    @property
    def status(self) -> ScheduleStatus:
        return self._read().status

    @property
    def runs(self) -> RunList:
        """Those that it has kept, oldest first."""
        return RunList(
            RunHandle(self._cluster, run) for run in schedules.runs_of(self._cluster, self._read())
        )

    @property
    def champion(self) -> RunHandle | None:
        """The last of its runs to take the alias."""
        run = schedules.champion(schedules.runs_of(self._cluster, self._read()))
        return RunHandle(self._cluster, run) if run else None

    def fire(self, *, overlap: bool = False) -> RunHandle:
        """Starts a run now. `overlap` starts it beside one that has not ended, whatever the policy."""
        return RunHandle(self._cluster, schedules.fire(self._cluster, self._read(), overlap).run)

    def suspend(self) -> bool:
        return schedules.set_suspended(self._cluster, self._read(), True)

    def resume(self) -> bool:
        return schedules.set_suspended(self._cluster, self._read(), False)

    def delete(self) -> None:
        schedules.delete_schedule(self._cluster, self._read())

    def __repr__(self) -> str:
        return one_line(f"<Schedule {self.namespace}/{self.name}: {self._cron}>")
