"""Certificates from AWS IoT Core, each under the policy for devices or that for the cloud.

Each name is a thing, by which its certificates are found again. Private keys never leave here.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from cxrelay.errors import CxrelayError
from cxrelay.protocol.topics import FROM_DEVICES, ROOT, TO_DEVICES
from cxrelay_cloud.enrolment.keys import CLOUD, Credentials, as_pem, new_key, subject

# A policy reads the first three as its own, and AWS escapes the rest in a policy's variable.
POLICY_SPECIALS = '*?$,"\\=<>;'
_OWN = "${iot:Certificate.Subject.CommonName}"
_ALL = (f"{ROOT}/*", f"$share/*/{ROOT}/*")
# What each may do, and to what. `deploy/aws.yaml` makes the same two.
POLICIES = {
    "cxrelay-device": {
        "Connect": [f"client/{_OWN}/*"],
        "Publish": [f"topic/{ROOT}/{_OWN}/{kind}" for kind in FROM_DEVICES],
        "Subscribe": [f"topicfilter/{ROOT}/{_OWN}/{kind}" for kind in TO_DEVICES],
        "Receive": [f"topic/{ROOT}/{_OWN}/*"],
    },
    "cxrelay-cloud": {
        "Connect": ["client/worker-*", "client/dashboard-*"],
        "Publish": [f"topic/{ROOT}/*"],
        "Subscribe": [f"topicfilter/{topics}" for topics in _ALL],
        "Receive": [f"topic/{topics}" for topics in _ALL],
    },
}


class IotCore:
    def __init__(self) -> None:
        with _calling():
            self._iot = boto3.Session().client("iot")

    def issue(self, name: str) -> Credentials:
        if set(name) & set(POLICY_SPECIALS):
            raise CxrelayError(
                f"On AWS a name holds none of {' '.join(POLICY_SPECIALS)} as its policies would "
                "not match it. Spell the site or the device without them."
            )
        key = new_key()
        policy = "cxrelay-cloud" if name == CLOUD else "cxrelay-device"
        request = (
            x509.CertificateSigningRequestBuilder().subject_name(subject(name)).sign(key, SHA256())
        )
        with _calling():
            with suppress(self._iot.exceptions.ResourceAlreadyExistsException):
                document = json.dumps(policy_document(policy, self._iot.meta.partition))
                self._iot.create_policy(policyName=policy, policyDocument=document)
            host = self._iot.describe_endpoint(endpointType="iot:Data-ATS")["endpointAddress"]
            self._iot.create_thing(thingName=_thing(name))
            made = self._iot.create_certificate_from_csr(
                certificateSigningRequest=request.public_bytes(Encoding.PEM).decode(),
                setAsActive=False,
            )
            self._iot.attach_thing_principal(
                thingName=_thing(name), principal=made["certificateArn"]
            )
            self._iot.attach_policy(policyName=policy, target=made["certificateArn"])
            # Last, so that a failure leaves nothing that can connect.
            self._iot.update_certificate(certificateId=made["certificateId"], newStatus="ACTIVE")
        return Credentials(host, made["certificatePem"].encode(), as_pem(key), None)

    def certificates_of(self, name: str) -> list[str]:
        """The ids of those that are active."""
        with _calling():
            try:
                pages = self._iot.get_paginator("list_thing_principals").paginate(
                    thingName=_thing(name)
                )
                ids = [arn.rpartition("/")[2] for page in pages for arn in page["principals"]]
            except self._iot.exceptions.ResourceNotFoundException:
                return []
            described = (self._iot.describe_certificate(certificateId=each) for each in ids)
            states = (each["certificateDescription"]["status"] for each in described)
            return [each for each, state in zip(ids, states, strict=True) if state == "ACTIVE"]

    def revoke(self, ids: list[str]) -> None:
        with _calling():
            for each in ids:
                self._iot.update_certificate(certificateId=each, newStatus="REVOKED")


def policy_document(name: str, partition: str) -> dict[str, Any]:
    statements = [
        {
            "Effect": "Allow",
            "Action": f"iot:{action}",
            "Resource": [f"arn:{partition}:iot:*:*:{each}" for each in resources],
        }
        for action, resources in POLICIES[name].items()
    ]
    return {"Version": "2012-10-17", "Statement": statements}


def _thing(name: str) -> str:
    """A thing's name may hold only letters, digits and `:_-`."""
    return f"cxrelay-{hashlib.sha256(name.encode()).hexdigest()[:24]}"


@contextmanager
def _calling() -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise CxrelayError(f"AWS IoT Core cannot be used: {str(error).rstrip('.')}.") from error
