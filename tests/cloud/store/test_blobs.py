from contextlib import closing

import boto3
import pytest

from cxrelay_cloud.store import open_blobs


@pytest.mark.parametrize("later", ["Enabled", "Suspended"])
def test_a_bucket_with_versioning_keeps_no_version_of_what_is_deleted(new_settings, seaweed, later):
    settings = new_settings("served")
    s3, where = boto3.client("s3", endpoint_url=seaweed.endpoint), {"Bucket": settings.s3.bucket}
    with closing(open_blobs(settings)) as blobs:
        for status in (None, "Enabled", later):
            if status:
                s3.put_bucket_versioning(**where, VersioningConfiguration={"Status": status})
            blobs.put_all({"features/a": b"erased", "features/ab": b"kept"})
        blobs.delete("features/a")
        listed = s3.list_object_versions(**where)
        left = {each["Key"] for each in listed["Versions"] + listed.get("DeleteMarkers", [])}
        assert (left, blobs.get("features/ab")) == ({"features/ab"}, b"kept")
