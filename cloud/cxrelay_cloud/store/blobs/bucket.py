"""Blobs in S3. Credentials and region come from wherever boto3 finds them."""

from collections.abc import Iterator
from contextlib import contextmanager

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

from cxrelay.errors import StorageError
from cxrelay.settings.schema import S3Settings
from cxrelay_cloud.store.blobs import PARALLEL_CALLS, Blobs

# Whoever calls tries again, and says meanwhile what is wrong.
TIMEOUTS = Config(
    connect_timeout=5,
    read_timeout=15,
    retries={"mode": "standard", "total_max_attempts": 4},  # S3 servers answer 500 now and then
    max_pool_connections=PARALLEL_CALLS,
)


class Bucket(Blobs):
    def __init__(self, settings: S3Settings) -> None:
        super().__init__()
        self._name = settings.bucket
        endpoint = str(settings.endpoint) if settings.endpoint else None
        with self._using():
            self._s3 = boto3.Session().client("s3", endpoint_url=endpoint, config=TIMEOUTS)

    def __str__(self) -> str:
        return f"The bucket {self._name}"

    def put(self, key: str, content: bytes) -> None:
        with self._using():
            self._s3.put_object(Bucket=self._name, Key=key, Body=content)

    def get(self, key: str) -> bytes | None:
        with self._using():
            try:
                return self._s3.get_object(Bucket=self._name, Key=key)["Body"].read()
            except self._s3.exceptions.NoSuchKey:
                return None

    def delete(self, key: str) -> None:
        """With every version of it: in a bucket that keeps them, a delete only hides the key."""
        with self._using():
            if not self._s3.delete_object(Bucket=self._name, Key=key).get("DeleteMarker"):
                return
            listing = self._s3.get_paginator("list_object_versions")
            pages = list(listing.paginate(Bucket=self._name, Prefix=key))
            versions = [each for page in pages for each in page.get("Versions", [])]
            markers = [each for page in pages for each in page.get("DeleteMarkers", [])]
            # The markers last, so that a failure brings no version back.
            ids = [each["VersionId"] for each in versions if each["Key"] == key]
            ids += [each["VersionId"] for each in markers if each["Key"] == key]
            for version in ids:
                self._s3.delete_object(Bucket=self._name, Key=key, VersionId=version)

    def __iter__(self) -> Iterator[str]:
        with self._using():
            for page in self._s3.get_paginator("list_objects_v2").paginate(Bucket=self._name):
                yield from (each["Key"] for each in page.get("Contents", ()))

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, HTTPError) as error:  # the last, from within a body
            raise StorageError(f"{self} cannot be used: {str(error).rstrip('.')}.") from error
