"""Who can get in, and what each can see and do."""

import re
import zipfile
from io import BytesIO

import pytest
import trustme
from click.testing import CliRunner
from openapi_spec_validator import validate
from starlette.applications import Starlette

from cxrelay.network.link import Link
from cxrelay.network.web import WebServer, listen
from cxrelay.protocol.topics import Address, Kind
from cxrelay.result import short_code
from cxrelay.settings.schema import BrokerSettings, DashboardSettings
from cxrelay_cloud import cli
from cxrelay_cloud.dashboard import api, calibration_api, live, pages
from cxrelay_cloud.dashboard import cli as user_cli
from cxrelay_cloud.store import audit
from cxrelay_cloud.store.database import schema
from cxrelay_cloud.store.users import accounts, passwords
from tests.dashboards import serving
from tests.processes import cxrelay, wait_for
from tests.stores import NORTH, add, add_lab, add_picture, judge, now, webp

PASSWORD = "correct hörse"
OPEN = {"/login", "/logout", "/enter/{token}", "/invitation/{token}"}
ROUTES = [
    (method, route.path)
    for router in (api.router, calibration_api.router, *(module.router for module in pages.MODULES))
    for route in router.routes
    for method in route.methods
]
CHANGE = {
    "revision": 1,
    "label": "tuberculosis",
    "note": "so",
    "finding": "covid",
    "positive": True,
    "lab": "0",
}
LAB = {key: CHANGE[key] for key in ("revision", "finding", "positive")}  # it takes no other key


def call(browser, program, method, path, case_id):
    """As the route is meant to be called."""
    path = re.sub(r"\{\w+\}", str(case_id), path)
    if path.startswith("/api/") and path != "/api/docs":
        body = LAB if path.endswith("/lab") else CHANGE
        return program.request(method, path, json=body if method == "POST" else None)
    return browser.get(path) if method == "GET" else browser.submit(path, "/login", **CHANGE)


def test_with_no_login_every_route_but_the_ways_in_is_shut(site, store):
    case, nobody = add(store), site.browser()
    assert len(ROUTES) > 35
    for method, path in ROUTES:
        if path not in OPEN:
            answer = call(nobody, nobody, method, path, case.id)
            assert answer.status_code == 401 or answer.headers["location"].startswith("/login"), (
                path
            )
    assert nobody.get("/api/cases").status_code == 401
    assert nobody.get("/api/cases", headers={"Authorization": "Bearer guess"}).status_code == 401
    assert nobody.get("/healthz").json()["store"]


@pytest.mark.parametrize("settings", ["local", "served"], indirect=True)
def test_a_user_of_one_site_gets_nothing_of_another(site, store):
    theirs, ours = add(store, address=Address("PLANTED", "PLANTED")), add(store, "covid")
    for case, label in {theirs: "tuberculosis", ours: "covid"}.items():
        add_picture(store, case, webp())
        judge(store, case, label, case.address.site, by=case.address.site)
        add_lab(store, case, label, True)
    stranger, before = site.user("viewer", {"PLANTED"}, "PLANTED"), now(store, theirs)
    user = site.user("admin", {"North"})
    browser, program = site.browser(user), site.program(user)

    for method, path in ROUTES:
        if "{case_id}" in path and not path.endswith("/next"):
            assert call(browser, program, method, path, theirs.id).status_code == 404, path
        elif "{user_id}" in path:
            there = path.format(user_id=stranger.id)
            answer = (
                browser.get(there)
                if method == "GET"
                else browser.submit(there, role="admin", sites="North")
            )
            assert answer.status_code == 404, path
    assert now(store, theirs) == before

    lists = [
        path for method, path in ROUTES if method == "GET" and "{" not in path and path != "/events"
    ]
    queries = ["state=all", f"after={theirs.id}", f"case={theirs.id}", "format=csv", "format=fhir"]
    asked = [f"{path}?{query}" for path in lists for query in queries]
    asked += [
        f"{path}?site=PLANTED&state=all"
        for path in ("/", "/programme", "/api/cases", "/api/export")
    ]
    texts = [re.sub(r'href="[^"]*"', "", browser.get(each).text) for each in asked]
    texts.append(browser.get(f"/api/cases?code={theirs.key}").text)
    assert not re.search(f"PLANTED|{theirs.key}|{short_code(theirs.key)}", "".join(texts))
    assert sum(short_code(ours.key) in text or ours.key in text for text in texts) > 10
    assert list(program.get("/api/programme").json()["labs"]) == ["covid"]
    archive = zipfile.ZipFile(BytesIO(program.get("/api/export?format=labelled").content))
    assert archive.namelist() == [f"films/{ours.id}-{ours.key}.png", "manifest.csv"]
    for rights in ({"all_sites": "1"}, {"sites": ["North", "PLANTED"]}):
        assert browser.submit("/users", name="Wider", role="viewer", **rights).status_code == 403


def test_the_live_stream_tells_only_of_ones_own_sites_and_ends_with_ones_rights(
    site, store, mosquitto, monkeypatch
):
    monkeypatch.setattr(live, "PULSE_S", 0.7)
    user = site.user("viewer", {"North"})
    wait_for(lambda: site.browser().get("/healthz").json()["broker"])
    with (
        Link(BrokerSettings(port=mosquitto.port), "worker", ["none"]) as link,
        site.browser(user).stream("GET", "/events") as stream,
    ):
        events = (line for line in stream.iter_lines() if line in ("data: live", "event: pulse"))
        wait_for(link.ready.is_set)
        assert next(events) == "data: live"
        link.publish(Address("South", "1").topic(Kind.REPLY), b"{}")
        assert [next(events), next(events)] == ["event: pulse"] * 2
        link.publish(NORTH.topic(Kind.REPLY), b"{}")
        assert "data: live" in events
        accounts.remove(store, "test", user)
        assert len(list(events)) <= 1


def test_each_role_can_do_only_its_part(site, store):
    case = add(store)
    for role, allowed in {
        "viewer": [],
        "clinician": ["verdict", "lab", "lab-strike-out", "withdrawal", "picture-request"],
    }.items():
        browser, program = site.browser(user := site.user(role)), site.program(user)
        for method, path in ROUTES:
            is_change = method != "GET" and "{case_id}" in path
            if is_change or path in ("/users", "/audit", "/users/{user_id}/removal"):
                status = call(browser, program, method, path, case.id).status_code
                may = path.rpartition("/")[2] in allowed
                assert (status != 403) == may or (path, status) == ("/users", 422), (role, path)
    assert site.program(site.user("admin")).delete(f"/api/cases/{case.id}").status_code == 204


def test_the_released_lab_body_is_taken_and_an_unknown_field_is_refused(site, store):
    path, program = f"/api/cases/{add(store).id}/lab", site.program(site.user())
    assert "specimem" in program.post(path, json=LAB | {"specimem": "1"}).json()["detail"]
    (lab,) = program.post(path, json=LAB | {"test": "PCR"}).json()["labs"]
    assert lab.items() >= {"finding": "covid", "positive": True, "test": "PCR"}.items()


def test_a_post_needs_the_forms_token_or_an_api_token(site, store):
    case, browser, other = add(store), site.browser(site.user()), site.browser(site.user())
    stolen = re.search(r'name="csrf_token" value="(.*?)"', other.get("/account").text)[1]
    for extra in ({}, {"csrf_token": stolen}):
        assert browser.post(f"/cases/{case.id}/verdict", data=CHANGE | extra).status_code == 403
    assert browser.post(f"/api/cases/{case.id}/verdict", json=CHANGE).status_code == 401
    assert now(store, case).case == case


def test_an_invitation_sets_a_password_once_and_logging_out_ends_the_session(site, settings, store):
    said = cxrelay(
        "user", "add", "Dr Öz", "--role", "clinician", "--site", "North", "--state", settings.state
    )
    link, browser = re.search(r"/invitation/\S+", said.stdout)[0], site.browser()
    assert "at least 10" in browser.submit(link, link, password="short").text
    assert browser.submit(link, link, password=PASSWORD).headers["location"] == "/"
    assert site.browser().submit(link, "/login", password="another password").status_code == 410
    with store.reading() as db:
        rows = repr([db.execute(table.select()).all() for table in (schema.users, schema.tokens)])
    assert ("$argon2id$" in rows, PASSWORD in rows) == (True, False)

    copy = site.browser()
    copy.cookies = browser.cookies
    assert copy.get("/api/cases").status_code == 200
    browser.submit("/logout")
    assert copy.get("/api/cases").status_code == 401

    as_a_mac_types_it = PASSWORD.replace("ö", "o\N{COMBINING DIAERESIS}")
    for wanted, reached in {
        "/cases/1?a=b": "/cases/1?a=b",
        "//elsewhere.invalid": "/",
        "/\\x": "/",
    }.items():
        answer = browser.submit(
            "/login", "/login", name=" dr öZ ", password=as_a_mac_types_it, next=wanted
        )
        assert answer.headers["location"] == reached
    assert "httponly" in answer.headers["set-cookie"]


def test_guessing_is_throttled_alike_for_a_name_that_exists_and_one_that_does_not(site, store):
    passwords.set_hash(store, site.user(name="Reader"), passwords.hash_new(PASSWORD))
    passwords.set_hash(store, site.user(name="Other"), passwords.hash_new(PASSWORD))

    def attempt(name, password):
        return site.browser().submit("/login", "/login", name=name, password=password).status_code

    for name in ("Reader", "Nobody"):
        assert [attempt(name, "wrong") for _ in range(6)] == [401] * 5 + [429]
    assert (attempt("reader", PASSWORD), attempt("Other", PASSWORD)) == (429, 303)
    assert attempt(site.user().name, "") == 401  # one with no password yet


def test_a_reset_lifts_a_lock_out(site, store):
    user = site.user(name="Reader")
    for _ in range(passwords.TRIES_A_NAME):
        passwords.check(store, "Reader", "wrong", "here")
    link = f"/invitation/{accounts.reset(store, 'Admin', user)}"
    site.browser().submit(link, link, password=PASSWORD)
    assert passwords.check(store, "Reader", PASSWORD, "here").id == user.id


def test_a_stale_page_removes_nobody_else(site, store):
    admin = site.browser(site.user("admin"))
    accounts.remove(store, "test", gone := site.user())
    newer = site.user(name="Newer")
    assert admin.submit(f"/users/{gone.id}/removal").status_code == 404
    assert newer in accounts.everyone(store)


def test_changing_a_password_needs_the_old_one_and_ends_other_sessions(site, store):
    passwords.set_hash(store, user := site.user(), passwords.hash_new(PASSWORD))
    here, there = site.browser(user), site.browser(user)
    assert (
        here.submit("/account/password", current="wrong", password="a new password").status_code
        == 422
    )
    here.submit("/account/password", current=PASSWORD, password="a new password")
    assert [each.get("/api/cases").status_code for each in (here, there)] == [200, 401]


def test_a_token_from_the_account_page_works_until_it_is_ended(site, store):
    case, browser, program = add(store), site.browser(site.user()), site.browser()
    page = browser.submit("/account/tokens", name="lab system").text
    program.headers["Authorization"] = "Bearer " + re.search(r'id="token".*?>(.*?)<', page)[1]
    assert program.post(f"/api/cases/{case.id}/verdict", json=CHANGE).json()["state"] == "reviewed"
    assert program.post(f"/api/cases/{case.id}/verdict", json=CHANGE).status_code == 409
    validate(program.get("/api/openapi.json").json())
    browser.submit("/account/tokens/end", sha256=re.search(r'name="sha256" value="(\w+)"', page)[1])
    assert program.get("/api/cases").status_code == 401


def test_an_admins_change_of_rights_holds_from_the_next_request(site, store):
    admin, browser = site.browser(site.user("admin")), site.browser(user := site.user())
    add(store)
    assert len(browser.get("/api/cases").json()) == 1
    admin.submit(f"/users/{user.id}", role="viewer", sites="South")
    assert browser.get("/api/cases").json() == []
    admin.submit(f"/users/{user.id}/invitation")
    assert browser.get("/api/cases").status_code == 401


def test_the_audit_log_says_who_saw_and_changed_what(site, store):
    add_picture(store, case := add(store), webp())
    browser = site.browser(site.user(name="Reader"))
    for path in (
        "/",
        f"/cases/{case.id}",
        f"/cases/{case.id}",
        f"/api/cases/{case.id}/film.webp",
        "/api/export",
    ):
        browser.get(path)
    browser.submit(f"/cases/{case.id}/verdict", **CHANGE)
    browser.submit("/logout")
    page = site.browser(site.user("admin")).get("/audit?actor=Reader").text
    assert re.findall(r"<b>Reader</b> (.*?)<", page)[::-1] == [
        *("changed access", "logged in", "listed cases", "viewed the case", "viewed the film"),
        *("exported cases", "gave a verdict", "logged out"),
    ]


def test_commands_are_logged_as_their_own_acts_and_link_to_the_dashboards_port(
    site, settings, store, tmp_path
):
    def run(command, *arguments):
        done = CliRunner().invoke(command, [*arguments, "--state", str(settings.state)])
        assert done.exit_code == 0, done.output
        return done.stdout

    site.user(name="Ada")
    assert run(user_cli.link, "Ada").startswith(f"{site.url}enter/")
    run(user_cli.token, "Ada")
    assert f"{site.url}invitation/" in run(user_cli.reset, "Ada")
    run(cli.export)
    run(cli.backup, str(tmp_path / "cloud.backup"))
    logged = audit.newest(store, None, 9, None, "The command line", None)[::-1]
    assert [(each.action, each.detail) for each in logged] == [
        ("changed access", "Made a link that logs in as Ada"),
        ("changed access", "Made the API token “from the command line” for Ada"),
        ("changed access", "Reset the password of Ada"),
        ("exported cases", "state all, format jsonl"),
        ("made a backup", f"To {tmp_path / 'cloud.backup'}"),
    ]


def test_a_sites_admin_sees_the_changes_to_its_users_and_no_other_site(site, store):
    user = site.user("viewer", {"North", "South"}, "Ada")
    site.user("viewer", {"South"})
    accounts.change(store, "test", user, accounts.Role.ADMIN, frozenset({"South"}))
    assert [each.detail for each in audit.newest(store, {"North"}, 9, None, None, None)] == [
        "Ended the access of Ada to North",
        "Added Ada as viewer",
    ]


def test_a_misspelt_site_is_refused_and_gives_no_empty_file(site, store):
    add(store)
    program = site.program(site.user())
    for path in ("export", "cases", "cascade", "cascade.csv"):
        answers = [program.get(f"/api/{path}?site={name}") for name in ("North", "Nroth")]
        assert [each.status_code for each in answers] == [200, 404], path


def test_an_idle_connection_outlasts_a_load_balancers():
    with listen("dashboard", DashboardSettings(port=0), 0) as listener:
        assert WebServer(Starlette(), listener)._server.config.timeout_keep_alive > 60


@pytest.mark.parametrize("settings", ["served"], indirect=True)
def test_a_wrong_request_or_an_outage_gets_an_answer_that_says_so(site, store, postgres):
    program, case = site.program(site.user()), add(store)
    for query in ("site=%00", "since=soon", f"after={10**30}", "limit=100000", "code=" + "a" * 500):
        assert query.partition("=")[0] in program.get(f"/api/cases?{query}").json()["detail"]
    assert program.get("/api/cases?since=0001-01-01&until=9999-12-31").json()
    for note, status in {"\0": 422, "a" * 5000: 422, "a" * 10**6: 413}.items():
        assert (
            program.post(f"/api/cases/{case.id}/verdict", json=CHANGE | {"note": note}).status_code
            == status
        )
    postgres.kill()
    try:
        assert [program.get(path).status_code for path in ("/api/cases", "/healthz")] == [503, 503]
    finally:
        postgres.start()
    assert program.get("/api/cases").json()


def test_over_https_the_cookie_is_for_https_alone(settings, store, mosquitto, tmp_path):
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "site.pem"
    )
    with serving(settings, store, mosquitto, certificate=pem) as site:
        assert site.url.startswith("https://")
        assert "secure" in site.browser().get(site.link(site.user())).headers["set-cookie"]
