"""Diagnosing a batch of cases. Each result is stored before its reply is made."""

from collections.abc import Callable, Mapping

from cxrelay.errors import RefusedError
from cxrelay.model.diagnosis import Diagnosis
from cxrelay.protocol.messages import Features, Reply
from cxrelay.protocol.topics import Address, Identity, Kind
from cxrelay.result import Result, Review
from cxrelay_cloud.store import Store, cases
from cxrelay_cloud.store.cases import Case, NewCase, State
from cxrelay_cloud.store.clinical import notices
from cxrelay_cloud.store.fleet import held
from cxrelay_cloud.worker.models import Models

ERASED = "This case was erased from the cloud."


def answer(
    store: Store,
    models: Models,
    batch: Mapping[Identity, Features],
    on_notice: Callable[[Address], None] = lambda _: None,
) -> dict[Identity, Reply]:
    """If two workers race for a case, the loser sends no reply. A repeat gets the stored one."""
    known = cases.find(store, list(batch))
    stored = {
        each.case.identity: each.diagnosis for each in cases.details(store, [*known.values()])
    }
    if forgotten := [case for case in known.values() if _has_news(case)]:
        notices.post_again(store, forgotten)
        for each in forgotten:
            on_notice(each.address)
    replies: dict[Identity, Reply] = {}
    new: list[NewCase] = []
    changed: dict[Case, Diagnosis] = {}

    for identity, features in batch.items():
        case, earlier = known.get(identity), stored.get(identity)
        site = identity.address.site
        if case and (case.state is State.ERASED or not earlier):
            replies[identity] = refusal(identity.key, Kind.FEATURES, ERASED)
        # A clinic that has been told of a suspicion is never told afterwards that there is none.
        elif earlier and (ever_suspected(earlier.result) or not features.suspected_before):
            replies[identity] = _diagnosed(earlier)
        elif not (diagnoser := models.diagnoser(site, features.stem)):
            held.hold(store, identity.address, features)
            reason = f"No published bundle has the device's stem, {features.stem.hex()}."
            replies[identity] = Reply(
                case=identity.key, to=Kind.FEATURES, status="held", reason=reason
            )
        else:
            try:
                diagnosis = diagnoser.diagnose(features, models.profile(site, diagnoser))
            except RefusedError as error:
                replies[identity] = refusal(identity.key, Kind.FEATURES, str(error))
                continue
            if case:
                changed[case] = diagnosis
            else:
                sampling = models.spot_checks[site].draw(identity.key)
                new.append(NewCase(identity, features.pack(), diagnosis, sampling))

    added = cases.add(store, new)
    replies |= {each.identity: _diagnosed(each.diagnosis) for each in new if each.identity in added}
    return replies | {
        case.identity: _diagnosed(changed[case]) for case in cases.revise(store, changed)
    }


def too_new(store: Store, identity: Identity, to: Kind, message: bytes, reason: str) -> Reply:
    if (case := cases.find(store, [identity]).get(identity)) and case.state is State.ERASED:
        return refusal(identity.key, to, ERASED)
    if to is Kind.FEATURES:  # a picture waits on its device alone
        held.hold_too_new(store, identity, message)
    return Reply(case=identity.key, to=to, status="held", reason=f"{reason} Upgrade the workers.")


def ever_suspected(result: Result) -> bool:
    return result.is_suspicion or Review.SUSPECTED_BEFORE in result.review_reasons


def refusal(case: str, to: Kind, reason: str) -> Reply:
    return Reply(case=case, to=to, status="refused", reason=reason)


def _has_news(case: Case) -> bool:
    """Whether the clinic must be told more than a reply can say."""
    return bool(case.told_verdict or case.delivery or not (case.is_the_models or case.verdict))


def _diagnosed(diagnosis: Diagnosis) -> Reply:
    result = diagnosis.result
    heat_map = [[round(100 * heat) for heat in row] for row in diagnosis.scores.heat_map]
    return Reply(
        case=str(result.case),
        to=Kind.FEATURES,
        status="diagnosed",
        result=result,
        heat_map=heat_map,
    )
