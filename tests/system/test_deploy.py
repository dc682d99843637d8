"""What is in `deploy`, each before its own validator and against the code that it starts."""

import json
import os
import re
import subprocess

from cfnlint.decode import cfn_yaml

from benchmarks.rig.servers import DEPLOY
from cxrelay.settings.loading import load_settings
from cxrelay_cloud.enrolment.aws import policy_document
from tests.processes import CXRELAY, program


def checked(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def settings_from(environment, monkeypatch):
    for name, value in environment.items():
        if name.startswith("CXRELAY_"):
            monkeypatch.setenv(name, value)
    return load_settings(None)


def test_compose_takes_its_file_and_cxrelay_takes_the_settings_in_it(monkeypatch):
    command = program("docker-compose"), "-f", DEPLOY / "compose.yaml", "--profile", "admin"
    secrets = {"DATABASE_PASSWORD": "p@ss/word"}
    services = json.loads(
        checked(*command, "config", "--format", "json", env=os.environ | secrets)
    )["services"]
    assert {"broker", "postgres", "worker", "dashboard"} <= set(services)
    settings = settings_from(services["admin"]["environment"], monkeypatch)
    assert (settings.broker.uses_tls, settings.s3, bool(settings.authority)) == (True, None, True)
    for name in ("worker", "dashboard", "admin"):
        mounts = {each["target"]: each["source"] for each in services[name]["volumes"]}
        assert mounts[services[name]["environment"]["CXRELAY_STATE"]] == "files"
    published = {
        (name, port.get("host_ip"))
        for name, service in services.items()
        for port in service.get("ports", ())
    }
    assert published == {("broker", None), ("dashboard", "127.0.0.1")}


def test_systemd_takes_the_units():
    units = sorted(DEPLOY.glob("systemd/*"))
    assert len(units) == 4
    checked(program("systemd-analyze"), "verify", *units)
    assert load_settings(DEPLOY / "cloud.toml").broker.uses_tls


def test_the_aws_template_passes_lint_and_has_the_policies_that_enrol_makes(monkeypatch):
    checked(CXRELAY.with_name("cfn-lint"), DEPLOY / "aws.yaml")
    resources = cfn_yaml.load(str(DEPLOY / "aws.yaml"))["Resources"]
    for resource in (resources[name]["Properties"] for name in ("DevicePolicy", "CloudPolicy")):
        text = re.sub(r'\{"Fn::Sub": (".*?")\}', r"\1", json.dumps(resource["PolicyDocument"]))
        document = json.loads(text.replace("${AWS::Partition}", "aws").replace("${!", "${"))
        assert document == policy_document(resource["PolicyName"], "aws")

    (container,) = resources["DashboardTask"]["Properties"]["ContainerDefinitions"]
    values = {each["Name"]: each["Value"] for each in container["Environment"]}
    filled = {
        name: value
        if isinstance(value, str)
        else re.sub(r"\$\{.*?\}", "example.org", value.get("Fn::Sub", "example.org"))
        for name, value in values.items()
    }
    settings = settings_from(filled, monkeypatch)
    assert (settings.broker.uses_tls, settings.dashboard.uses_https) == (True, True)
