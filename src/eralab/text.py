"""Users' text, kept as text wherever it is written."""

import re


def printable(text: str) -> str:
    """Without the control characters that would move a terminal's cursor or break a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text.encode(errors="backslashreplace").decode())


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run text that starts like a formula. A signed number is harmless."""
    return re.sub(r"^(?=\s*[=+\-@])(?![+-][0-9.]+$)", "'", printable(text))
