"""Settings that are one of a few words, which people type in many ways."""

import re
from typing import Any

from pydantic import BeforeValidator


def as_keyword(value: Any) -> Any:
    return re.sub(r"[ _]", "-", value.strip().lower()) if isinstance(value, str) else value


KEYWORD = BeforeValidator(as_keyword)
"""For `Annotated`, so that `Per class` reads as `per-class`."""
