"""Stored features through the bundles that are served today. Earlier diagnoses are kept."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from cxrelay.errors import RefusedError
from cxrelay.messages import Features
from cxrelay_cloud.store import Store, cases, worklist
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.worklist import Filter
from cxrelay_cloud.worker.models import Models
from cxrelay_cloud.worker.studies import ever_suspected


def rescore(store: Store, wanted: Filter, advance: Callable[[int], None]) -> Counter[str]:
    """Counts those `rescored`, `changed` and `unreadable`. Another run carries on after a kill."""
    (models := Models(store)).refresh()
    counts: Counter[str] = Counter()
    for page in worklist.oldest_first(
        store, None, wanted, worklist.outdated(models.served.values())
    ):
        listed, changes = cases.details(store, page), {}
        messages = store.blobs.get_all(
            case_blob("features", *each.case.identity) for each in listed
        )
        for each, message in zip(listed, messages, strict=True):
            try:
                features = Features.unpack(message or b"")
                if not (diagnoser := models.for_stem(features.stem)):
                    raise RefusedError
                suspected = features.suspected_before or ever_suspected(each.diagnosis.result)
                changes[each.case] = diagnoser.diagnose(
                    replace(features, suspected_before=suspected)
                )
            except RefusedError:
                counts["unreadable"] += 1
            advance(1)
        for case in cases.revise(store, changes):
            counts["rescored"] += 1
            counts["changed"] += changes[case].result.headline != case.headline
    return counts
