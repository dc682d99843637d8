"""A download's name, which says its site and its range of days."""

import re
from datetime import date
from urllib.parse import quote


def attachment(
    subject: str, suffix: str, site: str | None, since: date | None, until: date | None
) -> dict[str, str]:
    days = [f"{word}-{day}" for word, day in (("from", since), ("to", until)) if day]
    parts = "cxrelay", subject, site or "all sites", *(days or ["all days"])
    name = f"{re.sub(r'\W+', '-', ' '.join(parts))}.{suffix}"
    in_ascii = re.sub(r"[^ -~]", "_", name)
    names = f"filename=\"{in_ascii}\"; filename*=UTF-8''{quote(name)}"
    return {"Content-Disposition": f"attachment; {names}"}
