"""The pages. Each works without scripts, which add the live updates, the viewer and the keys."""

from fastapi import APIRouter, Depends

from cxrelay_cloud.dashboard.context import check_csrf
from cxrelay_cloud.dashboard.pages import account, admin, case, labs, login, overviews, site

MODULES = overviews, case, labs, login, account, admin, site

router = APIRouter(include_in_schema=False, dependencies=[Depends(check_csrf)])
for module in MODULES:
    router.include_router(module.router)
