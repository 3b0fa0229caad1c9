"""Moving an alias: one claim at a time for each model, and each version's claim once.

MLflow has no compare-and-set, so the caller holds the model's lock. The decision is a tag on the version, where a
restored run finds it too. It is written as pending before the alias moves, and confirmed afterwards.
"""

from datetime import UTC, datetime

from pydantic import ValidationError

from trainingrun.api.base import Record
from trainingrun.api.hashes import digest
from trainingrun.api.names import GROUP
from trainingrun.api.promotion import NOT_COMPARED, Claim, Contender, contest
from trainingrun.api.status import Promotion
from trainingrun.tracking import scores
from trainingrun.tracking.registry import TAG_TRAINED, write
from trainingrun.tracking.rest import MlflowError, Rest
from trainingrun.tracking.schema import OneModel, OneVersion, Version

_ALIAS_RULE = "register.alias takes letters, digits, '_' and '-', and may not be 'latest' or like 'v1'."
# A tag's key has 250 characters at most.
_LONGEST_ALIAS = 200


class _AliasDecision(Record):
    # MLflow copies a version's tags with it, so the decision says whose it is.
    of: str
    rule: str
    promotion: Promotion
    pending: bool = False

    def stands(self, rule: str) -> bool:
        return not self.pending and (self.promotion.reason not in NOT_COMPARED or self.rule == rule)


async def promote(rest: Rest, claim: Claim) -> Promotion:
    version, rule = await _version(rest, claim.name, claim.version), _rule(claim)
    earlier = _decision(version, claim.alias)
    if earlier and earlier.stands(rule):
        return earlier.promotion

    holder = await _holder(rest, claim)
    # Whoever finds a pending decision on the holder confirms it: its own run may not be back before it is replaced.
    if holder and (theirs := _decision(holder, claim.alias)) and theirs.pending:
        await _record(rest, holder, claim.alias, theirs.replace(pending=False))
        if holder.version == version.version:
            return theirs.promotion

    promotion = contest(claim, _trained(version), await _contender(rest, holder, claim) if holder else None)
    decision = _AliasDecision(of=_identity(version), rule=rule, promotion=promotion)
    if promotion.promoted:
        await _record(rest, version, claim.alias, decision.replace(pending=True))
        request = {"name": claim.name, "version": claim.version, "alias": claim.alias}
        await write(rest, "POST", "registered-models/alias", request, _ALIAS_RULE)
    await _record(rest, version, claim.alias, decision)
    return promotion


async def _version(rest: Rest, name: str, number: str) -> Version:
    query = {"name": name, "version": number}
    return (await rest.call("GET", "model-versions/get", query, OneVersion)).model_version


async def _holder(rest: Rest, claim: Claim) -> Version | None:
    """From the model's list of aliases, so that no error is ever taken for a vacant alias."""
    model = (await rest.call("GET", "registered-models/get", {"name": claim.name}, OneModel)).registered_model
    number = next((each.version for each in model.aliases if each.alias == claim.alias), None)
    return None if number is None else await _version(rest, claim.name, str(number))


async def _contender(rest: Rest, holder: Version, claim: Claim) -> Contender:
    if claim.if_better is None:
        return Contender(holder.version, _trained(holder))
    try:
        score = await scores.of_version(rest, holder, claim.if_better)
    except MlflowError as error:
        # Anything else may pass, and the run waits for that.
        if error.code is None and error.status != 403:
            raise
        why = "its MLflow run is gone, or this user may not read it"
    else:
        why = "its MLflow run did not log it" if holder.run_id else "it has no MLflow run"
        return Contender(holder.version, _trained(holder), score, why)
    return Contender(holder.version, _trained(holder), None, why)


def _trained(version: Version) -> datetime:
    """For a version that somebody else made, when it was registered."""
    try:
        return datetime.fromisoformat(version.tag(TAG_TRAINED) or "").astimezone(UTC)
    except (ValueError, OverflowError):
        return datetime.fromtimestamp(version.creation_timestamp // 1000, UTC)


def _rule(claim: Claim) -> str:
    return digest([claim.if_better and claim.if_better.to_json(), claim.score], 8)


def _identity(version: Version) -> str:
    return f"{version.name}/{version.version}"


def _tag(alias: str) -> str:
    return f"{GROUP}/alias.{alias if len(alias) <= _LONGEST_ALIAS else digest(alias)}"


def _decision(version: Version, alias: str) -> _AliasDecision | None:
    try:
        decision = _AliasDecision.model_validate_json(version.tag(_tag(alias)) or "")
    except ValidationError:
        return None
    return decision if decision.of == _identity(version) else None


async def _record(rest: Rest, version: Version, alias: str, decision: _AliasDecision) -> None:
    which = {"name": version.name, "version": str(version.version)}
    tag = {"key": _tag(alias), "value": decision.model_dump_json(exclude_defaults=True)}
    await write(rest, "POST", "model-versions/set-tag", which | tag)
