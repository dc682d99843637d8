"""Types for the text that users type, limited to what both databases can store."""

import unicodedata
from typing import Annotated

from pydantic import AfterValidator, Field


def _plain(text: str) -> str:
    """PostgreSQL takes no NUL, and no screen has a use for the other control characters."""
    text = text.replace("\r\n", "\n").strip()
    if any(unicodedata.category(each) == "Cc" and each not in "\n\t" for each in text):
        raise ValueError("it holds a control character")
    return text


Line = Annotated[str, Field(max_length=200), AfterValidator(_plain)]
# A browser counts a line break as one character, and then sends two.
Note = Annotated[str, Field(max_length=4000), AfterValidator(_plain)]
