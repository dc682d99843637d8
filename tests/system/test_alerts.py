"""The alert rules in `deploy`, before promtool and against what a worker serves."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.rig.seed import made_up_heartbeat
from benchmarks.rig.servers import DEPLOY
from cxrelay.protocol.status import Offline
from cxrelay.protocol.topics import Address
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store import open_store
from cxrelay_cloud.store.cases import Rank
from cxrelay_cloud.store.clinical import waits
from cxrelay_cloud.store.database.schema import cases, labs
from cxrelay_cloud.store.fleet import devices
from tests.processes import program
from tests.stores import NORTH, SOUTH, add, add_lab, judge

RULES = DEPLOY / "prometheus" / "alerts.yaml"
LONG_AGO = datetime.now(UTC) - timedelta(4)


def promtool(*arguments, **options):
    command = program("promtool"), *arguments
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def change(store, table, *which, **values):
    with store.writing() as db:
        db.execute(table.update().where(*which).values(values))


def samples(text):
    def quoted(labels):
        return ",".join(f"{name}={json.dumps(value)}" for name, value in labels.items())

    families = text_string_to_metric_families(text)
    return {f"{it.name}{{{quoted(it.labels)}}}": it.value for f in families for it in f.samples}


def test_promtool_takes_the_rules_and_their_own_tests_pass():
    promtool("check", "rules", "--lint-fatal", RULES)
    promtool("test", "rules", RULES.with_name("alerts.test.yaml"))


@pytest.mark.parametrize("kind", ["local", "served"])
def test_a_wait_is_of_the_oldest_case_that_needs_a_clinician(new_settings, kind):
    with open_store(new_settings(kind)) as store:
        judge(store, add(store), ["tuberculosis"])
        tested = add(store, "normal")
        change(store, cases, received_at=LONG_AGO)
        oldest, _ = add(store), add(store)
        lab = add_lab(store, tested, "tuberculosis", True)
        found = {(it.site, it.kind): it.since for it in waits.longest(store)}
        assert found.pop((NORTH.site, "routine")) == oldest.received_at
        assert abs(found.pop((NORTH.site, "positive_lab")) - lab.at) < timedelta(minutes=1)
        assert not found


def test_the_rules_fire_on_what_a_worker_serves(start_worker, tmp_path):
    def scrape(backlog):
        beat = made_up_heartbeat().model_copy(update={"backlog": backlog})
        devices.note_status(store, NORTH, beat)
        text = httpx.get(worker.health.replace("healthz", "metrics"), trust_env=False).text
        promtool("check", "metrics", input=text)
        return samples(text)

    silent = Address('St. Märy\'s "2" \\', "1")
    (worker := start_worker()).wait_until_healthy()
    with open_store(Settings(state=tmp_path / "cxrelay-state")) as store:
        for status in (made_up_heartbeat(), Offline(state="lost")):
            devices.note_status(store, silent, status)
        add_lab(store, add(store), "tuberculosis", True)
        change(store, cases, cases.c.id == add(store, address=SOUTH).id, rank=Rank.URGENT)
        change(store, cases, received_at=LONG_AGO)
        change(store, labs, at=LONG_AGO)
        first, second = scrape(20), scrape(21)

    # Each series carries on for two hours as it went between the two.
    series = [
        {"series": name, "values": f"{value:f}{second[name] - value:+f}x120"}
        for name, value in first.items()
    ]
    firing = {
        "DeviceSilent": silent,
        "BacklogGrowing": NORTH,
        "UrgentCaseWaiting": SOUTH,
        "PositiveLabResultWaiting": NORTH,
        "CaseWaiting": NORTH,
    }
    expected = [
        {"labels": f'{{alertname="Cxrelay{name}", site={json.dumps(at.site)}}}', "value": 1}
        for name, at in firing.items()
    ]
    query = {
        "expr": "sum by (alertname, site) (ALERTS)",
        "eval_time": "2h",
        "exp_samples": expected,
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [query]}
    suite = {"rule_files": [str(RULES)], "tests": [test]}
    (file := tmp_path / "served.json").write_text(json.dumps(suite))
    promtool("test", "rules", file)
    assert "cxrelay_queued_bytes{}" in first
