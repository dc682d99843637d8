"""Mosquitto's access rules, which give each device only its own topics.

Each device is listed by name. A pattern would not do: in Mosquitto 2.1, `%u` stands for no name
that holds a slash, as every device's does.
"""

from cxrelay.protocol.topics import FROM_DEVICES, ROOT, TO_DEVICES
from cxrelay_cloud.enrolment.keys import CLOUD


def acl_for(names: set[str]) -> str:
    """For the names in the certificates that were issued."""
    lines = ["# Written by `cxrelay authority` and `enrol`, which undo any change made here."]
    if not all(map(can_be_listed, names)):  # version 0.1 enrolled such names, for Mosquitto 2.0
        lines += _rules("pattern", "%u")
    lines += [f"user {CLOUD}", f"topic readwrite {ROOT}/#"]
    for name in sorted(filter(can_be_listed, names - {CLOUD})):
        lines += [f"user {name}", *_rules("topic", name)]
    return "".join(f"{line}\n" for line in lines)


def can_be_listed(name: str) -> bool:
    """Mosquitto trims a name in its rules, which would give its topics to another device."""
    return name == name.strip()


def _rules(keyword: str, name: str) -> list[str]:
    return [
        f"{keyword} {access} {ROOT}/{name}/{kind}"
        for access, kinds in {"write": FROM_DEVICES, "read": TO_DEVICES}.items()
        for kind in kinds
    ]
