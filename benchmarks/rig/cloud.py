"""A cloud as it is deployed: Mosquitto with TLS and its rules, PostgreSQL, S3 and real services."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.rig.commands import CXRELAY
from benchmarks.rig.servers import DUMMY_AWS, Mosquitto, Postgres, Seaweed, free_ports, wait_for
from cxrelay.settings.schema import BrokerSettings, S3Settings, Settings
from cxrelay_cloud.enrolment.authority import Authority
from cxrelay_cloud.enrolment.keys import CLOUD


@dataclass(frozen=True)
class Service:
    process: psutil.Popen
    url: str  # of its health, its metrics, or its pages

    @property
    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children()]

    def is_healthy(self) -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}healthz", trust_env=False).status_code == 200
        return False

    def diagnosed(self) -> int:
        families = text_string_to_metric_families(
            httpx.get(f"{self.url}metrics", trust_env=False).text
        )
        samples = (sample for family in families for sample in family.samples)
        return int(sum(each.value for each in samples if each.labels == {"status": "diagnosed"}))

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            for each in self.processes:
                each.kill()
        self.process.wait()


@dataclass
class Cloud:
    home: Path
    authority: Authority
    broker: Mosquitto
    postgres: Postgres
    seaweed: Seaweed
    settings: Settings
    services: list[Service] = field(default_factory=list)

    def client(self, name: str) -> BrokerSettings:
        return client_of(self.authority, name, self.broker.port)

    def start(self, command: str, store: Settings | None = None) -> Service:
        """A dashboard, or a worker of one process, on this cloud's store or on another."""
        store, (port,) = store or self.settings, free_ports(1)
        settings = {
            "STATE": store.state,
            "DATABASE": store.database and store.database.get_secret_value(),
            "S3": store.s3 and store.s3.model_dump_json(),
            "BROKER": self.client(CLOUD).model_dump_json(),
            "PROCESSES": 1,
            "METRICS__PORT": port,
            "DASHBOARD__PORT": port,
        }
        environment = os.environ | {
            f"CXRELAY_{key}": str(value) for key, value in settings.items() if value
        }
        process = psutil.Popen(
            [str(CXRELAY), command],
            cwd=self.home,
            env=environment | {"TMPDIR": str(self.home)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.services.append(Service(process, f"http://127.0.0.1:{port}/"))
        return self.services[-1]

    def start_and_wait(self, command: str, store: Settings | None = None) -> Service:
        service = self.start(command, store)
        wait_for(service.is_healthy, 0.1)
        return service


def client_of(authority: Authority, name: str, port: int) -> BrokerSettings:
    """With a new certificate in that name."""
    given, pem = authority.issue(name), authority.folder.with_name(re.sub(r"\W", "-", name))
    pem.write_bytes(given.certificate + given.key)
    return BrokerSettings(port=port, ca_file=authority.certificate(), certificate=pem)


@contextmanager
def open_real_cloud() -> Iterator[Cloud]:
    os.environ |= DUMMY_AWS
    with ExitStack() as stack:
        home = Path(stack.enter_context(TemporaryDirectory(prefix="cxrelay-cloud-")))
        authority = Authority(home / "authority")
        authority.certify_broker(["127.0.0.1"])
        broker = stack.enter_context(Mosquitto(authority.folder))
        postgres, seaweed = stack.enter_context(Postgres()), stack.enter_context(Seaweed())
        s3 = S3Settings.model_validate(
            {"bucket": seaweed.new_bucket(), "endpoint": seaweed.endpoint}
        )
        settings = Settings.model_validate({"database": postgres.new_database(), "s3": s3})
        cloud = Cloud(home, authority, broker, postgres, seaweed, settings)
        try:
            yield cloud
        finally:
            for service in cloud.services:
                service.kill()
