"""A dashboard in this process, on a real port and broker, and users to visit it."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import httpx

from cxrelay.settings.schema import BrokerSettings, DashboardSettings
from cxrelay_cloud.dashboard.server import open_dashboard
from cxrelay_cloud.store.users import accounts
from cxrelay_cloud.store.users.accounts import Purpose, Role


class Browser(httpx.Client):
    def submit(self, path, form="/account", **fields):
        return self.post(path, data=self.filled(form, **fields))

    def filled(self, form, **fields):
        return (
            dict(re.findall(r'name="(csrf_token|nonce)" value="(.*?)"', self.get(form).text))
            | fields
        )


class Site:
    def __init__(self, url, store):
        self.url, self.store = url, store

    def user(self, role="clinician", sites=None, name=None):
        name = name or f"{role} {len(accounts.everyone(self.store))}"
        return accounts.add(self.store, "test", name, Role(role), sites and frozenset(sites))

    def link(self, user):
        return f"{self.url}enter/{accounts.issue(self.store, user, Purpose.ENTRY)}"

    def browser(self, user=None):
        browser = Browser(base_url=self.url, trust_env=False, verify=False, timeout=60)
        if user:
            browser.get(self.link(user))
        return browser

    def program(self, user):
        client = self.browser()
        client.headers["Authorization"] = f"Bearer {accounts.issue(self.store, user, Purpose.API)}"
        return client


@contextmanager
def serving(settings, store, mosquitto, **dashboard):
    places = {
        "broker": BrokerSettings(port=mosquitto.port),
        "dashboard": DashboardSettings(port=0, **dashboard),
    }
    with (
        open_dashboard(settings.model_copy(update=places), store) as opened,
        ThreadPoolExecutor() as threads,
    ):
        stop = Event()
        services = [threads.submit(service, stop) for service in opened.services]
        try:
            yield Site(opened.url, store)
        finally:
            stop.set()
        for service in services:
            service.result()
