"""A form that is sent twice acts once."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from cxrelay_cloud.dashboard import pages
from cxrelay_cloud.dashboard.pages.once import OnceRoute
from cxrelay_cloud.store import audit
from cxrelay_cloud.store.database import schema
from cxrelay_cloud.store.users import accounts
from tests.stores import add, now


def test_every_form_is_guarded():
    routes = [route for module in pages.MODULES for route in module.router.routes]
    assert {type(route) for route in routes if "POST" in route.methods} == {OnceRoute}


@pytest.mark.parametrize("settings", ["local", "served"], indirect=True)
def test_a_verdict_sent_several_times_at_once_is_saved_once_and_said_to_be(site, store):
    case, browser = add(store), site.browser(site.user())
    form = browser.filled("/account", revision=1, label="tuberculosis")
    with ThreadPoolExecutor() as threads:
        sent = [threads.submit(browser.post, f"/cases/{case.id}/verdict", data=form) for _ in "abc"]
    assert [each.result().status_code for each in sent] == [303] * 3
    assert (now(store, case).case.revision, len(audit.history(store, case))) == (2, 1)
    other = form | {"label": "@other", "note": "A mass"}
    assert browser.post(f"/cases/{case.id}/verdict", data=other).status_code == 409


def test_a_reload_shows_the_same_token_which_is_neither_stored_nor_shown_after_logout(site, store):
    browser = site.browser(user := site.user())
    form = browser.filled("/account", name="lab system")
    first, again = (browser.post("/account/tokens", data=form).text for _ in range(2))
    assert (first == again, len(accounts.api_tokens(store, user))) == (True, 1)
    with store.reading() as db:
        stored = repr(db.execute(schema.submissions.select()).all())
    assert re.search(r'id="token".*?>(.*?)<', first)[1] not in stored
    assert site.browser().post("/account/tokens", data=form).next_request.url.path == "/login"
    browser.submit("/logout")
    assert browser.post("/account/tokens", data=form).next_request.url.path == "/login"


def test_a_reload_voids_no_link_and_a_second_click_on_it_still_logs_in(site):
    admin, path = site.browser(site.user("admin")), f"/users/{site.user().id}/invitation"
    form = admin.filled("/account")
    (link,) = {re.search(r"/invitation/[^<]+", admin.post(path, data=form).text)[0] for _ in "ab"}
    browser = site.browser()
    form = browser.filled(link, password="a long password")
    cookies = dict(browser.cookies)
    browser.post(link, data=form)
    browser.cookies = cookies  # the second click cancels the first answer
    assert browser.post(link, data=form).headers["location"] == "/"
    assert browser.get("/api/cases").status_code == 200
