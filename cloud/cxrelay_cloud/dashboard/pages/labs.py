"""Importing a laboratory's spreadsheet: a preview, and then the saving of what it showed."""

from collections import Counter
from typing import Annotated, Literal

from fastapi import APIRouter, File, Form, Response

from cxrelay.errors import InvalidError
from cxrelay_cloud.dashboard.auth import Caller, PageCaller
from cxrelay_cloud.lab_import import matching, sheet
from cxrelay_cloud.lab_import.matching import Match, Status
from cxrelay_cloud.lab_import.wording import DateOrder
from cxrelay_cloud.store.database.text import Line
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.store.users.accounts import Role

router = APIRouter(prefix="/labs")


@router.get("")
def import_page(caller: PageCaller) -> Response:
    caller.require(Role.CLINICIAN)
    return _page(caller)


@router.post("")
def preview(
    caller: PageCaller,
    file: Annotated[bytes, File()] = b"",
    site: Annotated[Line, Form()] = "",
    dates: Annotated[DateOrder | Literal[""], Form()] = "",
) -> Response:
    caller.require(Role.CLINICIAN)
    try:
        matches = matching.preview(caller.store, caller.sites(site), file, dates or None)
    except InvalidError as error:
        return _page(caller, 422, error=str(error), site=site, dates=dates)
    # The browser keeps what is to be saved, so the file itself is stored nowhere.
    to_save = [
        (each.case.key, each.row.entry)
        for each in matches
        if each.status is Status.MATCHED and each.case and each.row.entry
    ]
    return _page(caller, matches=matches, to_save=sheet.write(to_save), site=site, dates=dates)


@router.post("/import")
def save(
    caller: PageCaller, rows: Annotated[str, Form()] = "", site: Annotated[Line, Form()] = ""
) -> Response:
    caller.require(Role.CLINICIAN)
    matches = matching.preview(caller.store, caller.sites(site), rows.encode(), None)
    changed = matching.save(caller.store, matches, caller.user.name)
    for case in {each.id: each for each in changed}.values():
        caller.announce(case)
    return _page(caller, matches=matches, saved=len(changed), site=site)


def _page(
    caller: Caller, status: int = 200, matches: list[Match] | None = None, **values: object
) -> Response:
    counts = Counter(each.status for each in matches or ())
    return caller.page(
        "overviews/labs.html",
        status,
        matches=matches and sorted(matches, key=lambda each: list(Status).index(each.status)),
        counts={each: counts[each] for each in Status},
        sites=devices.site_names(caller.store, caller.user.sites),
        **values,
    )
