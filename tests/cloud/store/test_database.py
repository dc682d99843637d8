import psycopg
import pytest

from cxrelay.errors import CxrelayError, StorageError
from cxrelay.network import trust
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store import open_store
from cxrelay_cloud.store.database import postgres_url
from tests.processes import free_port


@pytest.mark.parametrize(
    ("url", "mode"),
    [
        ("postgresql://u@db.example.org/c", "verify-full"),
        ("postgres://u@/c?host=db.example.org", "verify-full"),
        ("postgresql://u@db.example.org/c?sslmode=disable", "disable"),
        ("postgresql+psycopg://u@127.0.0.1/c", None),
        ("postgresql:///c?host=/run/postgresql", None),
    ],
)
def test_a_database_off_loopback_is_verified_unless_its_url_says_otherwise(url, mode):
    assert postgres_url(url).query.get("sslmode") == mode


def test_a_database_is_verified_by_the_systems_authorities_and_not_pythons(tmp_path, monkeypatch):
    (listed := tmp_path / "system.pem").touch()
    monkeypatch.setattr(trust, "SYSTEM_LISTS", [listed])
    for name in ("SSL_CERT_FILE", "PGSSLROOTCERT"):
        monkeypatch.delenv(name, raising=False)
    assert postgres_url("postgresql://u@db.example.org/c").query["sslrootcert"] == str(listed)


@pytest.mark.parametrize(
    "url", ["cloud.db", "mysql://u:PLANTED@h/c", "postgresql://u:PLANTED@h:port/c"]
)
def test_a_wrong_url_is_explained_and_not_repeated(url):
    with pytest.raises(CxrelayError, match="is a URL such as") as refusal:
        postgres_url(url)
    assert "PLANTED" not in str(refusal.value)


def test_a_database_that_is_down_is_named_without_its_password(tmp_path):
    settings = Settings(
        state=tmp_path, database=f"postgresql://u:PLANTED@127.0.0.1:{free_port()}/c"
    )
    with pytest.raises(StorageError, match=r"c at 127\.0\.0\.1") as refusal, open_store(settings):
        pass
    assert "PLANTED" not in str(refusal.value)


def test_a_missing_bucket_is_named(new_settings):
    settings = new_settings("served")
    wrong = settings.model_copy(
        update={"s3": settings.s3.model_copy(update={"bucket": "mistyped"})}
    )
    with pytest.raises(StorageError, match=r"mistyped.*NoSuchBucket"), open_store(wrong):
        pass


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "cloud.db").write_text("no database" * 100)
    with (
        pytest.raises(CxrelayError, match=r"cloud\.db is damaged"),
        open_store(Settings(state=tmp_path)),
    ):
        pass


def test_a_user_who_does_not_own_the_database_is_told_the_cure(postgres, tmp_path):
    with psycopg.connect(url := postgres.new_database(), autocommit=True) as db:
        db.execute("CREATE ROLE guest LOGIN")
    settings = Settings(state=tmp_path, database=url.replace("cxrelay@", "guest@"))
    with pytest.raises(StorageError, match="OWNER TO"), open_store(settings):
        pass
