"""Whose turn it is. A younger run goes ahead only with room that no older one waits for."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from trainingrun.api.base import quantity
from trainingrun.api.quota import QuotaClaim
from trainingrun.lifecycle.observed.quota import Quota

_amount = lru_cache(maxsize=1024)(quantity)


class Claimant(NamedTuple):
    uid: str
    name: str
    claim: QuotaClaim


class Shortage(NamedTuple):
    quota: str
    resource: str
    needed: Decimal
    hard: Decimal

    @property
    def for_ever(self) -> bool:
        return self.needed > self.hard


def shortages(quotas: Sequence[Quota], claimants: Iterable[Claimant]) -> dict[str, Shortage]:
    """By UID, what each run that must go on waiting lacks."""
    hard = {(quota.name, name): amount for quota in quotas for name, amount in quota.hard.items()}
    free = {(q.name, name): amount - q.used.get(name, 0) for q in quotas for name, amount in q.hard.items()}
    found = {}
    for each in sorted(
        claimants, key=lambda each: (each.claim.state != "Starting", each.claim.since, each.name)
    ):
        if each.claim.state == "Lapsed":
            continue
        wanted = {place: amount for place, amount in _wanted(each.claim) if place in hard}
        short = [Shortage(*place, n, hard[place]) for place, n in wanted.items() if n > free[place]]
        worst = max(short, key=lambda shortage: shortage.for_ever, default=None)
        if worst and each.claim.state == "Waiting":
            found[each.uid] = worst
        if not (worst and worst.for_ever):
            for place, amount in wanted.items():
                free[place] -= amount
    return found


def _wanted(claim: QuotaClaim) -> Iterator[tuple[tuple[str, str], Decimal]]:
    for quota, needs in sorted(claim.needs.items()):
        for name, text in sorted(needs.items()):
            yield (quota, name), _amount(text)
