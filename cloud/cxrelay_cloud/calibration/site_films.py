"""Reading a site's stored cases for a fit. No film is needed, only its features."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from cxrelay.calibration.films import SiteFilm, SiteFilms
from cxrelay.errors import InvalidError, RefusedError
from cxrelay.model.bundle import PROFILE, Bundle
from cxrelay.model.decision import DOUBTS, decide
from cxrelay.model.manifest import Manifest
from cxrelay.model.profile import ABNORMALITY, pooled
from cxrelay.model.scoring import Scorer
from cxrelay.protocol.messages import Features
from cxrelay_cloud.calibration.sampling import Route, thinned, weigh
from cxrelay_cloud.store import Store, bundles, cases
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.cases import PASSED_RANKS, Case, Details, State
from cxrelay_cloud.store.clinical.retention import HAS_FEATURES
from cxrelay_cloud.store.clinical.truth import by_lab, truth_of
from cxrelay_cloud.store.database import schema

MOST_CASES = 50_000
# Decoding and the head take most of a fit's time, and a correction gains little past 1,000 labels.
MOST_LABELLED, FEWEST_COUNTED = 1_000, 300
MOST_THREADS = 4


class SiteCases(NamedTuple):
    films: SiteFilms
    labelled: int


def read_site(store: Store, site: str, bundle: Bundle) -> SiteCases:
    """Its latest cases with this bundle's stem. Of many, a sample is decoded to stand for all."""
    rows = _latest(store, site, bundle)
    listed = list(map(Case.of, rows))
    routes = [Route(row.rank in PASSED_RANKS, row.spot_share, row.is_spot_check) for row in rows]
    labs = cases.lab_results(store, listed)
    tested = [by_lab(labs[case.id]) for case in listed]
    judged = np.array([case.verdict is not None for case in listed], bool)
    labelled = np.flatnonzero(judged | np.array(list(map(bool, tested)), bool))

    stands_for = np.zeros(len(listed))
    kinds = [(routes[at], _found(listed[at]), *sorted(tested[at].items())) for at in labelled]
    stands_for[labelled] = thinned(kinds, MOST_LABELLED)
    room = MOST_LABELLED + FEWEST_COUNTED
    to_count = room if len(listed) <= room else room - np.count_nonzero(stands_for)
    counted = thinned([None] * len(listed), int(to_count)) > 0
    wanted = np.flatnonzero(counted | (stands_for > 0))
    if not (found := _read(store, bundle, [listed[at] for at in wanted])):
        raise InvalidError(f"{site} has no stored cases that this bundle can read.")

    weights = {
        score: weigh(routes, judged | np.array([score in each for each in tested]))
        for score in (ABNORMALITY, *bundle.manifest.findings)
    }
    films = [
        replace(
            film,
            weights={score: its.each[at] * stands_for[at] for score, its in weights.items()},
            is_counted=bool(counted[at]),
        )
        for at in wanted
        if (film := found.get(listed[at].id))
    ]
    coverage = {score: its.coverage for score, its in weights.items()}
    return SiteCases(SiteFilms(films, coverage), len(labelled))


def _latest(store: Store, site: str, bundle: Bundle) -> Sequence[sa.Row[Any]]:
    c = schema.cases.c
    alike = [each for each, stem in bundles.stems(store).items() if stem == bundle.stem_id]
    query = schema.cases.select().where(
        c.site == site, c.bundle.in_(alike), c.state != State.WITHDRAWN, HAS_FEATURES
    )
    with store.reading() as db:
        return db.execute(query.order_by(c.received_at.desc(), c.id.desc()).limit(MOST_CASES)).all()


def _found(case: Case) -> tuple[str, ...] | None:
    return case.verdict.findings if case.verdict else None


def _read(store: Store, bundle: Bundle, listed: Sequence[Case]) -> dict[int, SiteFilm]:
    """By id. LiteRT runs outside Python's lock, so threads share the work."""
    count = min(os.process_cpu_count() or 1, MOST_THREADS)
    readers = [_Reader(store, bundle) for _ in range(count)]
    with ThreadPoolExecutor(count) as threads:
        parts = threads.map(lambda at: list(readers[at](listed[at::count])), range(count))
        return dict(chain.from_iterable(parts))


class _Reader:
    """It keeps a case's stored scores if this bundle's models gave them."""

    def __init__(self, store: Store, bundle: Bundle) -> None:
        self._store, self._bundle = store, bundle
        self._ensemble, self._head = Scorer(bundle), Scorer(bundle, offline=True)
        ours = _models(bundle.manifest)
        self._same = {id_ for id_, its in bundles.manifests(store).items() if _models(its) == ours}

    def __call__(self, listed: Sequence[Case]) -> Iterator[tuple[int, SiteFilm]]:
        """A case whose features are lost is left out."""
        for page in batched(listed, 500, strict=False):
            details = cases.details(self._store, page)
            keys = (case_blob("features", *each.case.identity) for each in details)
            for each, message in zip(details, self._store.blobs.get_all(keys), strict=True):
                with suppress(RefusedError):
                    yield each.case.id, self._film(each, Features.unpack(message or b""))

    def _film(self, details: Details, message: Features) -> SiteFilm:
        manifest, diagnosis = self._bundle.manifest, details.diagnosis
        features = self._bundle.codec.decode(message.coded)
        scores, result = diagnosis.scores, diagnosis.result
        if result.bundle not in self._same:
            scores = self._ensemble(features)
            result = decide(
                scores,
                manifest.thresholds,
                manifest,
                under_15=message.under_15,
                coverage=message.coverage,
            )
        stacked = scores.stacked
        if not stacked.findings:  # 0.1 stored only the labels' probabilities, which serve
            stacked = replace(stacked, findings=details.finding_scores(manifest))
        return SiteFilm(
            pooled(features),
            stacked,
            self._head(features).stacked,
            truth_of(details, manifest.findings),
            group=details.case.key,  # the cloud knows no patients
            is_doubtful=not DOUBTS.isdisjoint(result.review_reasons),
        )


def _models(manifest: Manifest) -> dict[str, str]:
    return {name: sha256 for name, sha256 in manifest.sha256.items() if name != PROFILE}
