"""Mosquitto, PostgreSQL and SeaweedFS on loopback, for the benchmarks and the tests."""

import getpass
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Self

import boto3
import click
import psutil
import psycopg
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

DEPLOY = Path(__file__).parents[2] / "deploy"
# So that boto3 looks for credentials nowhere else.
DUMMY_AWS = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
QUIET_CHROMIUM = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


class MissingProgramError(click.ClickException):
    pass


def program(name: str) -> str:
    """The system's own: pynetdicom puts a `storescu` beside Python."""
    systems = [each for each in os.get_exec_path() if not Path(each, "cxrelay").exists()]
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [*systems, "/usr/sbin", *map(str, debians)]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    raise MissingProgramError(f"{name} is not installed. `.ci/run` shows how to get it.")


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """It keeps its port and its files through a kill."""

    def __init__(self) -> None:
        self.folder = Path(mkdtemp(prefix="cxrelay-server-"))
        (self.port,) = free_ports(1)
        self.process: psutil.Popen | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        raise NotImplementedError

    @property
    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)] if self.process else []

    def kill(self) -> None:
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)  # or it could start another child meanwhile
            family = self.processes
            for each in family:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            self.process.wait()
            while any(map(is_alive, family)):
                time.sleep(0.01)
        self.process = None

    def _run(self, command: list[Any], is_ready: Callable[[], object], **options: Any) -> None:
        log = self.folder / "log"
        with log.open("ab") as file:
            self.process = psutil.Popen(
                list(map(str, command)), stdout=file, stderr=file, **options
            )
        deadline = time.monotonic() + 120
        while not is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise click.ClickException(
                    f"{command[0]} did not start:\n{log.read_text()[-2000:]}"
                )
            time.sleep(0.05)


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Mosquitto(Server):
    """With the settings and the script in `deploy`. Only its address and its user differ."""

    def __init__(self, authority: Path) -> None:
        self._path = os.pathsep.join([str(Path(program("mosquitto")).parent), os.defpath])
        super().__init__()
        self._certificates = authority / "broker"
        shutil.copytree(DEPLOY / "mosquitto", self.folder, dirs_exist_ok=True)
        settings = self.folder / "mosquitto.conf"
        text = settings.read_text()
        text = text.replace("listener 8883\n", f"listener {self.port} 127.0.0.1\n")
        settings.write_text(f"{text}user {getpass.getuser()}\n")

    def start(self) -> None:
        command = ["/bin/sh", self.folder / "run.sh"]
        self._run(
            command, lambda: listens(self.port), cwd=self._certificates, env={"PATH": self._path}
        )

    def read_rules(self) -> None:
        """At once, for newly enrolled devices. By itself it takes up to a second."""

        def reloads() -> int:
            return (self.folder / "log").read_bytes().count(b"Reloading config")

        def has_reloaded() -> bool:
            broker.send_signal(signal.SIGHUP)
            time.sleep(0.1)
            return reloads() > before

        before, broker = reloads(), min(self.processes[1:], key=psutil.Process.create_time)
        wait_for(has_reloaded)


class Postgres(Server):
    def __init__(self) -> None:
        initdb, self._postgres = program("initdb"), program("postgres")
        super().__init__()
        self._as: dict[str, Any] = {"cwd": self.folder}
        if os.geteuid() == 0:  # which PostgreSQL refuses to be
            shutil.chown(self.folder, "nobody")
            self._as["user"] = "nobody"
        options = (
            "--username=cxrelay",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        )
        subprocess.run([initdb, *options, "data"], check=True, capture_output=True, **self._as)

    def start(self) -> None:
        (self.folder / "data" / "postmaster.pid").unlink(missing_ok=True)
        command = [self._postgres, "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        self._run(command, self._answers, **self._as)

    def new_database(self) -> str:
        with psycopg.connect(self._url("postgres"), autocommit=True) as db:
            name = f"cloud_{secrets.token_hex(4)}"
            db.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name: str) -> str:
        return f"postgresql://cxrelay@127.0.0.1:{self.port}/{name}"

    def _answers(self) -> bool:
        with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
            return True
        return False


class Seaweed(Server):
    def __init__(self) -> None:
        self._weed = program("weed")
        super().__init__()
        parts = [
            f"{part}.port{kind}"
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
        self._ports = dict(zip(parts, free_ports(len(parts)), strict=True))
        self.port = self._ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self._s3 = boto3.client(
            "s3",
            DUMMY_AWS["AWS_DEFAULT_REGION"],
            endpoint_url=self.endpoint,
            aws_access_key_id=DUMMY_AWS["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=DUMMY_AWS["AWS_SECRET_ACCESS_KEY"],
            config=Config(retries={"total_max_attempts": 1}),
        )

    def start(self) -> None:
        # With the log of an earlier election, a lone master waits 15 seconds for its peers.
        shutil.rmtree(self.folder / f"m{self._ports['master.port']}", ignore_errors=True)
        options = {
            **{
                "dir": self.folder,
                "ip": "127.0.0.1",
                "ip.bind": "127.0.0.1",
                "master.peers": "none",
            },
            **{"volume.max": 2000, "master.volumeSizeLimitMB": 128, "s3.port.iceberg": 0},
            **{f"{part}.localSocket": self.folder / f"{part}.sock" for part in ("filer", "s3")},
            **self._ports,
        }
        command = [
            self._weed,
            "server",
            "-s3",
            *(f"-{name}={value}" for name, value in options.items()),
        ]
        self._run(command, self._answers, cwd=self.folder, env=DUMMY_AWS)

    def new_bucket(self) -> str:
        name = f"cloud-{secrets.token_hex(4)}"
        self._s3.create_bucket(Bucket=name)
        # A first write can wait 15 seconds, while a new master looks for more volume servers.
        self._s3.put_object(Bucket=name, Key="first", Body=b"first")
        self._s3.delete_object(Bucket=name, Key="first")
        return name

    def _answers(self) -> bool:
        with suppress(BotoCoreError, ClientError):
            return bool(self._s3.list_buckets())
        return False


def wait_for(condition: Callable[[], object], every_s: float = 0.01) -> None:
    deadline = time.monotonic() + 1200
    while not condition():
        if time.monotonic() > deadline:
            raise click.ClickException("Gave up waiting, after twenty minutes.")
        time.sleep(every_s)
