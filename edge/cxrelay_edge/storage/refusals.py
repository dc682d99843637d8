"""Why the device has refused files, in words that may leave the clinic.

A refusal's own reason can quote a file's header or name. So the cloud is told only a cause from
this table.
"""

import re
from collections import Counter

from cxrelay_edge.storage.database import Database

OTHER = "another cause"
# The first whose pattern is in the reason.
CAUSES = {
    "damaged or incomplete": "damaged|is cut short|file is empty|not numbers",
    "part of a lung missing": "part of a lung",
    "glare": "glare",
    "lateral view": "lateral view",
    "sideways or upside down": "sideways",
    "negative": "is a negative",
    "not a frontal chest": "not look like a frontal chest|modality",
    "blank": "image is blank",
    "several films in one file": "in a file of its own",
    "raw detector image": "raw image",
    "too large": "the limit|million pixels",
    "too small": "each side needs",
    "cxrelay's own result": "own results",
    "archive": "unpack it",
    "HEIC photograph": "HEIC",
    "not an image": "send the X-ray itself",
    "unreadable file": "cannot be read|is a link",
    "cxrelay failed on it": "stopped the device|cxrelay failed",
}


def cause_of(reason: str) -> str:
    found = (cause for cause, pattern in CAUSES.items() if re.search(pattern, reason, re.I))
    return next(found, OTHER)


def refusals_by_cause(database: Database, seconds: float) -> dict[str, int]:
    """The commonest first."""
    query = """
        SELECT json_extract(result, '$.reason'), count(*) FROM exams
        WHERE age >= ? AND key IS NULL GROUP BY 1
    """
    counts: Counter[str] = Counter()
    with database.transaction() as db:
        for reason, count in db.execute(query, [database.age - seconds]):
            counts[cause_of(reason or "")] += count
    return dict(counts.most_common())
