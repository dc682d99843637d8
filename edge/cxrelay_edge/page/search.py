"""Whether what someone typed names a patient, however it is spelt or ordered."""

import re
import unicodedata

from cxrelay.result import key_start
from cxrelay_edge.storage.exam_log import Exam

SHORTEST_CODE = 4


def matches(typed: str, exam: Exam) -> bool:
    start = key_start(typed) or ""
    if len(start) >= SHORTEST_CODE and (exam.case or "").startswith(start):
        return True
    specimens = (step.detail for step in exam.progress.steps if step.kind == "sputum_taken")
    name = exam.identity.get("PatientName") or exam.name
    known = "\n".join(_words(" ".join((name, exam.identity.get("PatientID", ""), *specimens))))
    return bool(wanted := _words(typed)) and all(word in known for word in wanted)


def _words(text: str) -> list[str]:
    letters = unicodedata.normalize("NFKD", text.casefold())
    return re.findall(r"\w+", "".join(it for it in letters if not unicodedata.combining(it)))
