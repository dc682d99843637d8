"""Every setting, with its default and what makes it valid."""

import re
import socket
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    SecretStr,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from cxrelay.model.bundle import DEFAULT_BUNDLE
from cxrelay.protocol.topics import check_name

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


def check_host(host: str) -> str:
    if not re.fullmatch(r"[\w.-]+|[0-9A-Fa-f.]*(:[0-9A-Fa-f.]*){2,}", host):
        raise ValueError("give a name or an address alone, with no scheme, port or space")
    return host


def _check_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title := title.strip()):
        raise ValueError("an AE title is 1 to 16 ASCII characters, with no backslash")
    return title


def _check_bucket(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name):
        raise ValueError("give the bucket's name alone, with no s3:// and no slash")
    return name


Backend = Literal["cosim", "fpga", "cpu"]
Name = Annotated[str, AfterValidator(check_name)]
Host = Annotated[str, AfterValidator(check_host)]
AeTitle = Annotated[str, AfterValidator(_check_title)]
Port = Annotated[int, Field(ge=0, le=65535)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class BrokerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    host: Host = "127.0.0.1"
    port: Port | None = None
    tls: bool | None = None
    ca_file: UserPath | None = None
    certificate: UserPath | None = None
    key: UserPath | None = None
    username: str | None = None
    password: SecretStr | None = None

    @property
    def uses_tls(self) -> bool:
        """Features are health data: in the clear only on loopback, unless the operator says so."""
        if self.tls is not None:
            return self.tls
        return bool(self.ca_file or self.certificate) or self.host not in LOOPBACK_HOSTS

    @property
    def is_aws(self) -> bool:
        return self.host.endswith((".amazonaws.com", ".amazonaws.com.cn"))

    @property
    def port_in_use(self) -> int:
        return self.port or (8883 if self.uses_tls else 1883)


class Listening(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    host: Host = "127.0.0.1"
    port: Port | None = None

    @property
    def is_loopback(self) -> bool:
        return self.host in LOOPBACK_HOSTS


def _sender(text: str) -> tuple[str, IPv4Network | IPv6Network]:
    title, _, address = text.rpartition("@")
    try:
        return title.strip(), ip_network(address.strip(), strict=False)
    except ValueError:
        raise ValueError(
            f"{text!r} is no sender such as 10.0.0.5, 10.0.0.0/24 or TITLE@10.0.0.5"
        ) from None


class DicomSettings(Listening):
    ae_title: AeTitle = "CXRELAY"
    senders: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _knows_its_senders(self) -> Self:
        if not [_sender(each) for each in self.senders] and not self.is_loopback:
            raise ValueError(
                'off loopback, list the machines that may send: senders = ["10.0.0.5"]'
            )
        return self

    def allows(self, title: str, address: IPv4Address | IPv6Address) -> bool:
        address = getattr(address, "ipv4_mapped", None) or address
        return not self.senders or any(
            wanted in ("", title) and address in network
            for wanted, network in map(_sender, self.senders)
        )


class WebSettings(Listening):
    certificate: UserPath | None = None
    key: UserPath | None = None


class PageSettings(WebSettings):
    password: Annotated[SecretStr, Field(min_length=8)] | None = None

    @model_validator(mode="after")
    def _is_private(self) -> Self:
        if not self.password and not self.is_loopback:
            raise ValueError("the page shows patients' names, so off loopback it needs a password")
        return self


class PacsSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    host: Host
    port: Port = 104
    ae_title: AeTitle


class DashboardSettings(WebSettings):
    USUAL_PORT: ClassVar[int] = 8080

    url: HttpUrl | None = None  # as users type it

    @property
    def address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        own = f"http{'s' * self.uses_https}://{host}:{self.port or self.USUAL_PORT}/"
        return str(self.url or own)

    @property
    def uses_https(self) -> bool:
        return self.url.scheme == "https" if self.url else bool(self.certificate)

    @model_validator(mode="after")
    def _is_private(self) -> Self:
        if self.url and (self.url.path != "/" or self.url.query):
            raise ValueError("`url` is a scheme, a host and perhaps a port, with no path")
        seen_locally = self.url and (self.url.host or "").strip("[]") in LOOPBACK_HOSTS
        if not self.uses_https and not (seen_locally if self.url else self.is_loopback):
            raise ValueError(
                "passwords and films cross the network, so give a `certificate` and its `key`, "
                "or the https `url` of a proxy in front"
            )
        return self


class S3Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    bucket: Annotated[str, AfterValidator(_check_bucket)]
    endpoint: HttpUrl | None = None


class Settings(BaseSettings):
    """One set of keys for the edge, the worker and the dashboard, so they can share a file."""

    model_config = SettingsConfigDict(
        frozen=True, extra="forbid", env_prefix="CXRELAY_", env_nested_delimiter="__"
    )

    state: UserPath = Path("cxrelay-state")
    bundle: UserPath = DEFAULT_BUNDLE
    broker: BrokerSettings = BrokerSettings()
    # The edge
    site: Name = "local"
    device: Name = Field(default_factory=lambda: socket.gethostname()[:60])
    watch: UserPath = Path("cxrelay-inbox")
    results: UserPath = Path("cxrelay-results")
    backend: Backend = "cosim"
    serial_port: str | None = None
    dicom: DicomSettings = DicomSettings()
    page: PageSettings = PageSettings()
    pacs: PacsSettings | None = None
    pictures: bool = True
    keep_days: Annotated[float, Field(ge=0)] = 30
    keep_open_days: Annotated[float, Field(ge=0)] = 180
    min_free_mb: Annotated[int, Field(ge=0)] | None = None
    signer: UserPath | None = None
    # The cloud
    database: SecretStr | None = None
    s3: S3Settings | None = None
    authority: UserPath | None = None
    processes: Annotated[int, Field(ge=1, le=256)] | None = None
    metrics: Listening = Listening()
    dashboard: DashboardSettings = DashboardSettings()

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return sources["env_settings"], sources["init_settings"]
