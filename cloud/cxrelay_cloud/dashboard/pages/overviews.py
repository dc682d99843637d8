"""The worklist, the fleet and the programme, and the stream that keeps them live."""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import islice, takewhile
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from cxrelay.protocol.status import Stage
from cxrelay_cloud.dashboard.api import Listing, Period, get_cascade
from cxrelay_cloud.dashboard.auth import Caller, PageCaller, session_user
from cxrelay_cloud.dashboard.context import context_of
from cxrelay_cloud.store import Store, bundles, cases
from cxrelay_cloud.store.clinical import programme, worklist
from cxrelay_cloud.store.clinical.cascade import Cascade
from cxrelay_cloud.store.clinical.programme import Tally
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.fleet import devices, workers

router = APIRouter()

ROWS, ROLLOUTS = 50, 3
Page = Annotated[int, Query(ge=1, le=10**6)]


class ProgrammeView(Period):
    weeks: Annotated[int, Field(ge=1, le=104)] = 12
    page: Annotated[int, Field(ge=1, le=10**6)] = 1


@router.get("/")
def worklist_page(caller: PageCaller, wanted: Annotated[Listing, Query()]) -> Response:
    store, sites = caller.store, caller.user.sites
    if wanted.code:  # whoever has a code wants that case, whatever else is chosen
        wanted = Listing(code=wanted.code, after=wanted.after)
    elif not caller.request.query_params.get("state"):
        wanted = wanted.model_copy(update={"state": "open"})
    found = caller.list_cases(wanted, wanted.limit + 1, wanted.after)
    restated = [case for case in found if not case.is_the_models]
    return caller.page(
        "overviews/worklist.html",
        standings={each.case.id: each.standing for each in cases.details(store, restated)},
        query="" if wanted.code else _filter_query(caller),
        cases=found[: wanted.limit],
        has_more=len(found) > wanted.limit,
        wanted=wanted,
        waiting=worklist.waiting(store, sites),
        most_counted=worklist.MOST_COUNTED,
        sites=devices.site_names(store, sites),
        findings=_finding_names(store, bundles.scored_findings),
    )


@router.get("/fleet")
def fleet_page(caller: PageCaller, page: Page = 1) -> Response:
    fleet = devices.fleet(caller.store, caller.user.sites)
    return caller.page(
        "overviews/fleet.html",
        devices=fleet[(page - 1) * ROWS : page * ROWS],
        down_since=workers.down_since(caller.store),
        counts=Counter(device.condition for device in fleet),
        rollouts=_stages(fleet),
        page=page,
        has_more=len(fleet) > page * ROWS,
    )


@router.get("/programme")
def programme_page(caller: PageCaller, view: Annotated[ProgrammeView, Query()]) -> Response:
    store, site, weeks, page = caller.store, view.site, view.weeks, view.page
    sites = devices.site_names(caller.store, caller.user.sites)
    found = programme.programme(store, caller.sites(site), weeks)
    cascades = get_cascade(caller, view)
    quiet = {name: _quiet_weeks(tallies) for name, tallies in found.by_site.items()}
    order = sorted(quiet, key=lambda name: -quiet[name])
    weekly = [Tally.total(week) for week in zip(*found.by_site.values(), strict=True)]
    return caller.page(
        "overviews/programme.html",
        mondays=found.mondays,
        weekly=weekly,
        total=Tally.total(weekly),
        rows=[
            (name, found.by_site[name], Tally.total(found.by_site[name]), quiet[name])
            for name in order[(page - 1) * ROWS : page * ROWS]
        ],
        period=view,
        cascades=cascades,
        all_sites=sum(cascades.values(), Cascade()),
        withdrawn=found.withdrawn,
        labs=found.labs,
        findings=_finding_names(store, bundles.known_findings),
        site=site if site in sites else "",
        sites=sites,
        weeks=weeks,
        page=page,
        has_more=len(order) > page * ROWS,
    )


@router.get("/events")
def events(caller: PageCaller, about: Literal["cases", "fleet"] = "cases") -> Response:
    request, user = caller.request, caller.user
    changes = context_of(request).live.stream(
        about, user.sites, lambda: session_user(request) == user
    )
    # nginx would otherwise hold the events back.
    return StreamingResponse(
        changes, headers={"X-Accel-Buffering": "no"}, media_type="text/event-stream"
    )


def _stages(fleet: list[devices.Device]) -> dict[tuple[str, bool], Counter[Stage]]:
    """How many devices are at each stage of the last few rollouts, the latest first."""
    in_use = (each for each in fleet if each.condition is not devices.Condition.REVOKED)
    rollouts = [each.rollout for each in in_use if each.rollout]
    stages: dict[tuple[str, bool], Counter[Stage]] = defaultdict(Counter)
    for each in sorted(rollouts, key=lambda each: each.ordered_at, reverse=True):
        stages[each.bundle, each.is_rollback][each.stage] += 1
    return dict(islice(stages.items(), ROLLOUTS))


def _filter_query(caller: Caller) -> str:
    """For a case's page to keep, so that the next case is of the same list."""
    chosen = caller.request.query_params.items()
    query = urlencode([(key, it) for key, it in chosen if it and key in Filter.model_fields])
    return query and f"?{query}"


def _finding_names(store: Store, of: Callable[..., dict[str, str]]) -> dict[str, str]:
    """A finding that no bundle names is marked, so that "never flagged" is not read as absent."""
    manifests = bundles.manifests(store).values()
    named = {finding for manifest in manifests for finding in manifest.named}
    return {
        key: name if key in named else f"{name} (not named)" for key, name in of(*manifests).items()
    }


def _quiet_weeks(tallies: list[Tally]) -> int:
    """Whole weeks with no film, up to now. This week has only begun, so it adds none."""
    return max(0, len(list(takewhile(lambda tally: not tally.cases, reversed(tallies)))) - 1)
