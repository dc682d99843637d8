"""Diagnosing stored cases again, with the bundles served today. Earlier diagnoses are kept."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from cxrelay.errors import RefusedError
from cxrelay.model.diagnosis import Diagnosis
from cxrelay.protocol.messages import Features
from cxrelay.runtime.parallel import in_parallel
from cxrelay.standing import no_lower
from cxrelay_cloud.store import Store, cases
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.cases import Case, Details
from cxrelay_cloud.store.clinical import notices, worklist
from cxrelay_cloud.store.clinical.retention import HAS_FEATURES
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.worker.diagnosing import ever_suspected
from cxrelay_cloud.worker.models import Models


def rescore(store: Store, wanted: Filter, advance: Callable[[int], None]) -> Counter[str]:
    """Counts those `rescored`, `changed` and `unreadable`. Another run carries on after a kill."""
    models = Models(store)
    models.refresh()
    counts: Counter[str] = Counter()
    is_outdated = worklist.outdated(models.served) & HAS_FEATURES
    for page in worklist.oldest_first(store, None, wanted, is_outdated):
        listed = cases.details(store, page)
        changes = _diagnose_again(store, models, listed)
        counts["unreadable"] += len(listed) - len(changes)
        for case in cases.revise(store, changes, notices.post_if_raised):
            counts["rescored"] += 1
            counts["changed"] += changes[case].result.headline != case.headline
        advance(len(listed))
    return counts


def _diagnose_again(store: Store, models: Models, listed: list[Details]) -> dict[Case, Diagnosis]:
    """A case whose features cannot be read is left out."""
    jobs: list[tuple[Case, Callable[[Features], Diagnosis], Features]] = []
    keys = [case_blob("features", *each.case.identity) for each in listed]
    for each, message in zip(listed, store.blobs.get_all(keys), strict=True):
        with suppress(RefusedError):
            features = Features.unpack(message or b"")
            if diagnoser := models.diagnoser(each.case.address.site, features.stem):
                suspected = features.suspected_before or ever_suspected(each.diagnosis.result)
                profile = models.profile(each.case.address.site, diagnoser)
                at_site = partial(diagnoser.diagnose, profile=profile)
                jobs.append((each.case, at_site, replace(features, suspected_before=suspected)))

    def diagnose(number: int) -> Diagnosis | None:
        _, diagnose_it, features = jobs[number]
        with suppress(RefusedError):
            return diagnose_it(features)
        return None

    done = in_parallel(diagnose, range(len(jobs)))
    earlier = {each.case: each.diagnosis.result for each in listed}
    return {
        case: replace(each, result=no_lower(earlier[case], each.result))
        for (case, *_), each in zip(jobs, done, strict=True)
        if each
    }
